"""Python imports this at start-up in every process under the user's launcher, or under Landlock.

The launcher's ranks restart under scalebench. Under Landlock, every process diverts its writes.
"""

import importlib.machinery
import importlib.util
import os
import sys

_LAUNCH = "SCALEBENCH_LAUNCH"
_OLDEST_DIVERTED = 0x03080000


def _is_rank() -> bool:
    has_variables = all(name in os.environ for name in (_LAUNCH, "RANK", "LOCAL_RANK"))
    return has_variables and sys.argv[0] not in ("", "-", "-c")


def _restart_under_scalebench() -> None:
    """The script cannot run from here: Python holds import locks until its start-up is over."""
    # Removed, so that loader workers and other children of the rank are left alone.
    scratch = os.environ.pop(_LAUNCH)
    script_at = len(sys.orig_argv) - len(sys.argv)
    options, words = sys.orig_argv[1:script_at], sys.orig_argv[script_at:]
    if options[-1:] == ["-m"]:
        words.insert(0, options.pop())
    os.execv(sys.executable, [sys.executable, *options, __file__, scratch, *words])


def _divert_writes() -> None:
    """This may be another Python than ours, so the package is loaded by its path, and alone."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    path = os.path.join(home, "protection", "diversion", "__init__.py")
    spec = importlib.util.spec_from_file_location("scalebench_diversion", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.install()


def _run_hidden_sitecustomize() -> None:
    """The one that Python would have imported in place of this."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    try:
        from scalebench.launch.boot import boot_hooked
    except ImportError as error:
        sys.exit(f"Error: the ranks' Python, {sys.executable}, needs scalebench too: {error}.")
    boot_hooked(sys.argv[1], sys.argv[2:])
elif _is_rank():
    _restart_under_scalebench()
else:
    if "SCALEBENCH_MIRROR" in os.environ and sys.hexversion >= _OLDEST_DIVERTED:
        _divert_writes()
    _run_hidden_sitecustomize()
