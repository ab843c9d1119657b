"""The command line of a user's training script, and its placeholders. No shell ever sees it."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from scalebench.errors import UsageError
from scalebench.settings.request import Request

_PLACEHOLDER = re.compile(r"\{(gpus|device_ids|batch|global_batch)\}")
_PYTHON = re.compile(r"python[\d.]*")
_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SHELLS = ("sh", "bash")
_FORMS = "Write `-- train.py ARGS`, `-- python train.py ARGS` or `-- python -m package.train ARGS`."
_WITH_LAUNCHER = "torchrun, or a shell script that calls it, must be given the count as {gpus}."


def launcher_words(command: Sequence[str]) -> list[str] | None:
    """A command that calls torchrun with {gpus}, itself or in a shell script; else None."""
    words = [os.fspath(word) for word in command]
    if not any("{gpus}" in word for word in words[1:]):
        return None
    program = Path(words[0]).name
    if program in _SHELLS and re.fullmatch(r"\S+\.sh", words[1]) and not Path(words[1]).is_file():
        raise UsageError(f"{words[1]} does not exist.", "Check the path.")
    if _PYTHON.fullmatch(program):
        is_launcher = any(a == "-m" and b in _TORCHRUN for a, b in pairwise(words[1:4]))
    else:
        is_launcher = program in (*_TORCHRUN, *_SHELLS) or program.endswith(".sh")
    return command_words(words) if is_launcher else None


def script_words(command: Sequence[str]) -> list[str]:
    """`[FILE, ARGS...]` or `["-m", MODULE, ARGS...]`, without the interpreter."""
    words = [os.fspath(word) for word in command]
    if words and _PYTHON.fullmatch(Path(words[0]).name):
        _check_interpreter(words.pop(0))
        # Ranks are unbuffered already.
        if words[:1] == ["-u"]:
            words.pop(0)
    if words in ([], ["-m"]):
        raise UsageError("No script follows --.", _FORMS)
    name = words[1] if words[0] == "-m" else words[0]
    if name.startswith(("paddle.", "oneflow.")):
        raise UsageError(f"{name} is no PyTorch script.", "Add --from-log, to read what it prints.")
    if Path(name).name in (*_TORCHRUN, "accelerate"):
        message = f"scalebench starts the ranks itself, in place of {name}."
        raise UsageError(message, f"{_FORMS} {_WITH_LAUNCHER}")
    if words[0] != "-m" and not (name.endswith(".py") and Path(name).is_file()):
        cause = "does not exist" if name.endswith(".py") else "is not a Python script"
        other = "" if name.endswith(".py") else f" {_WITH_LAUNCHER} Others need --from-log."
        raise UsageError(f"{name} {cause}.", _FORMS + other)
    return words


def _check_interpreter(named: str) -> None:
    if os.sep not in named:
        return
    found = shutil.which(named)
    if found is None or Path(found).absolute().parent != Path(sys.executable).parent:
        raise UsageError(
            f"A script runs in scalebench's own Python, {sys.executable}, not in {named}.",
            "Install scalebench in that environment, and run it from there.",
        )


def names_batch(words: Sequence[str]) -> bool:
    return any("{batch}" in word or "{global_batch}" in word for word in words)


def command_words(command: Sequence[str]) -> list[str]:
    """Any program's command line."""
    words = [os.fspath(word) for word in command]
    if not words:
        raise UsageError("No command follows --.", "Write `--from-log -- python train.py ARGS`.")
    if not _PLACEHOLDER.search(words[0]) and not shutil.which(words[0]):
        hints = {
            "=": "Set variables with env: `-- env NAME=VALUE COMMAND`.",
            " ": "Write the command as separate words, or as `-- sh -c 'COMMAND'`.",
            ".sh": f"Check the path, or put the shell first: `-- bash {words[0]}`.",
            ".py": f"Put the interpreter first: `-- python {words[0]}`.",
        }
        remedy = next((hint for mark, hint in hints.items() if mark in words[0]), "Check the path.")
        raise UsageError(f"{words[0]} is not a program that can be run.", remedy)
    return words


def fill(request: Request, devices: int, batch_size: int, device_ids: str) -> list[str]:
    """The words for one launch. Braces that are no placeholder stay as they are."""
    values = {
        "gpus": devices,
        "device_ids": device_ids,
        "batch": batch_size,
        "global_batch": batch_size * devices * request.grad_accum,
    }
    return [_PLACEHOLDER.sub(lambda name: str(values[name[1]]), word) for word in request.job.words]
