"""Finds the training job among the Python processes of a command, and restarts it as our ranks.

This runs in whatever Python the command uses, so it needs only the standard library.
"""

import functools
import importlib.machinery
import importlib.util
import json
import os
import signal
import sys
from typing import Any

LAUNCH = "SCALEBENCH_LAUNCH"
BRIEFING = "briefing.json"
REFUSAL = "refusal.json"
_LENT = "SCALEBENCH_LENT"
_TAKEN = "taken"
_OLDEST = (3, 10)


class _Process:
    """As it was started."""

    def __init__(self) -> None:
        with open("/proc/self/cmdline", "rb") as file:
            words = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
        at = len(words) - len(sys.argv)
        self.options, self.script = words[1:at], words[at:]
        if sys.argv[0] == "-m":
            # It is written `-m NAME` or `-mNAME`.
            if self.script[0].startswith("-"):
                self.script[0] = self.script[0].partition("m")[2]
            else:
                self.options.pop()
            self.script.insert(0, "-m")
        self.environ, self.cwd = dict(os.environ), os.getcwd()

    def is_the_job(self, briefing: dict) -> bool:
        """A launcher, or the script with which the user's line ends."""
        name, *arguments = self.script[1:] if self.script[0] == "-m" else self.script
        if os.path.basename(name) in briefing["launchers"]:
            subcommand = briefing["launchers"][os.path.basename(name)]
            return subcommand is None or bool({subcommand, "mode=" + subcommand} & set(arguments))
        is_script = self.script[0] == "-m" or name.endswith(".py")
        return is_script and briefing["line"][-len(self.script) :] == self.script

    def restart(self, *_: object, **__: object) -> None:
        """Python holds import locks until its start-up is over, so the job cannot run from here."""
        # Without it, the ranks' loader workers and other children are left alone.
        scratch = self.environ.pop(LAUNCH)
        self.environ[_LENT] = json.dumps(_briefing(scratch)["packages"])
        os.chdir(self.cwd)
        words = [sys.executable, *self.options, __file__, scratch, *self.script]
        os.execve(sys.executable, words, self.environ)

    def restart_torchrun(self, parsed: object) -> None:
        """For a program that calls torchrun as a function."""
        given = vars(parsed)
        flags = ["--" + name for name in ("module", "no_python") if given.get(name)]
        script = [given["training_script"], *given["training_script_args"]]
        self.script = ["-m", "torch.distributed.run", *flags, *script]
        self.environ, self.cwd = {**os.environ, LAUNCH: self.environ[LAUNCH]}, os.getcwd()
        self.restart()


class AfterImport:
    """An import hook that hands these modules to their callbacks, once they have been loaded."""

    def __init__(self, callbacks: dict) -> None:
        self._callbacks = callbacks

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        callback = self._callbacks.pop(name, None)
        if callback is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            # Libraries ask whether a module exists long before they import it.
            self._callbacks[name] = callback
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_tell(module: Any) -> None:
                load(module)
                if module.__name__ == name and self._callbacks.pop(name, None):
                    callback(module)

            spec.loader.exec_module = load_and_tell  # type: ignore[method-assign]
        return spec


def _training_watch(process: _Process) -> AfterImport:
    """A process that goes to train, or to start ranks, is the job after all."""
    signs: dict = {
        "torch.optim.optimizer": ("Optimizer.__init__", process.restart),
        "torch.distributed.distributed_c10d": ("init_process_group", process.restart),
        "torch.multiprocessing.spawn": ("start_processes", process.restart),
        "torch.distributed.run": ("run", process.restart_torchrun),
    }

    def watch(module: Any) -> None:
        dotted, restart = signs[module.__name__]
        owner, _, attribute = dotted.rpartition(".")
        home = getattr(module, owner) if owner else module
        setattr(home, attribute, _in_place_of(getattr(home, attribute), restart))

    return AfterImport(dict.fromkeys(signs, watch))


def _in_place_of(original: Any, restart: Any) -> Any:
    """torch reads the names and the signatures of its own functions."""
    return functools.wraps(original)(lambda *args, **kwargs: restart(*args, **kwargs))


class _Lender:
    """An import hook that offers these packages of scalebench's environment, and no others."""

    def __init__(self, folders: dict) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._folders:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self._folders[name]])


def _briefing(scratch: str) -> dict:
    with open(os.path.join(scratch, BRIEFING)) as file:
        return json.load(file)


def lend(folders: dict) -> None:
    """The ranks' scalebench must be this very one. Of the rest, their own come first."""
    finders: list = sys.meta_path
    finders.insert(0, _Lender({"scalebench": folders["scalebench"]}))
    finders.append(_Lender(folders))


def at_start_up() -> None:
    finders: list = sys.meta_path
    if _LENT in os.environ:
        lend(json.loads(os.environ[_LENT]))
    elif LAUNCH in os.environ and sys.argv[0] not in ("", "-", "-c"):
        process = _Process()
        if process.is_the_job(_briefing(os.environ[LAUNCH])):
            process.restart()
        finders.insert(0, _training_watch(process))


def _why_it_cannot_run() -> tuple:
    """A message and a remedy, if this Python cannot be a rank."""
    python = f"The command's Python, {sys.executable},"
    if sys.version_info < _OLDEST:
        return f"{python} is older than 3.10.", "Use a newer one, or add --from-log."
    if importlib.util.find_spec("torch") is None:
        return f"{python} has no torch.", "Name the environment that you train in."
    for name in ("msgspec", "psutil", "numpy"):
        try:
            importlib.import_module(name)
        except ImportError:
            remedy = f"Install it there: {sys.executable} -m pip install {name}"
            return f"{python} lacks {name}, which scalebench needs in a rank.", remedy
    return ()


def _refuse(scratch: str, message: str, remedy: str) -> None:
    path = os.path.join(scratch, REFUSAL)
    with open(path + ".new", "w") as file:
        json.dump([message, remedy], file)
    os.rename(path + ".new", path)


def _main(scratch: str, words: list) -> None:
    # A launcher that was not recognised starts many processes, and the first stands for them all.
    try:
        os.mkdir(os.path.join(scratch, _TAKEN))
    except FileExistsError:
        return
    if reason := _why_it_cannot_run():
        _refuse(scratch, *reason)
        return
    from scalebench.errors import UsageError

    # By name, since the command-line process imports this file and must never reach torch.
    take_over = importlib.import_module("scalebench.launch.takeover").take_over
    try:
        take_over(scratch, words, _briefing(scratch)["given"])
    except UsageError as error:
        _refuse(scratch, error.message, error.remedy)


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    _main(sys.argv[1], sys.argv[2:])
    # If this exited, a shell script would go on to its next line as though training were complete.
    while True:
        signal.pause()
