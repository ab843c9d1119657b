"""Python imports this at start-up in every process under a user's command, or under Landlock.

The command's training job restarts as our ranks, or under `watch` is only recorded. Under Landlock,
every process diverts its writes.
"""

import importlib.machinery
import importlib.util
import os
import sys

_OLDEST_HOOKED = 0x03080000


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


if sys.hexversion >= _OLDEST_HOOKED:
    if "SCALEBENCH_LAUNCH" in os.environ or "SCALEBENCH_LENT" in os.environ:
        importlib.import_module("scalebench_restart").at_start_up()
    elif "SCALEBENCH_WATCH" in os.environ:
        importlib.import_module("scalebench_watch").at_start_up()
    if "SCALEBENCH_MIRROR" in os.environ:
        _divert_writes()
_run_hidden_sitecustomize()
