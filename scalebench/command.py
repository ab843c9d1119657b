"""The command line of a user's training script, and its placeholders. No shell ever sees it."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from scalebench.errors import UsageError
from scalebench.spec import Launch

_PLACEHOLDER = re.compile(r"\{(gpus|device_ids|batch|global_batch)\}")
_PYTHON = re.compile(r"python[\d.]*")
_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate")
_FORMS = "Write `-- train.py ARGS`, `-- python train.py ARGS` or `-- python -m package.train ARGS`."


def script_words(command: Sequence[str]) -> list[str]:
    """`[FILE, ARGS...]` or `["-m", MODULE, ARGS...]`, without the interpreter."""
    words = [os.fspath(word) for word in command]
    if words and _PYTHON.fullmatch(Path(words[0]).name):
        _check_interpreter(words.pop(0))
        # Ranks are unbuffered already.
        words = words[words[:1] == ["-u"] :]
    if words in ([], ["-m"]):
        raise UsageError("No script follows --.", _FORMS)
    name = words[words[0] == "-m"]
    if Path(name).name in _LAUNCHERS:
        raise UsageError(f"scalebench starts the ranks itself, in place of {name}.", _FORMS)
    if words[0] != "-m" and not (name.endswith(".py") and Path(name).is_file()):
        cause = "does not exist" if name.endswith(".py") else "is not a Python script"
        raise UsageError(f"{name} {cause}.", _FORMS)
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


def filled(launch: Launch) -> list[str]:
    """The script's words for one launch. Braces that are no placeholder stay as they are."""
    trial = launch.trial
    values = {
        "gpus": trial.devices,
        # Only the chosen devices are visible to the script, so they count from 0.
        "device_ids": ",".join(map(str, range(trial.devices))),
        "batch": trial.batch_size,
        "global_batch": trial.batch_size * trial.devices * launch.request.grad_accum,
    }
    return [_PLACEHOLDER.sub(lambda name: str(values[name[1]]), w) for w in launch.request.script]
