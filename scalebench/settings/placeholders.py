"""The placeholders in the command line of a script or a command. No shell ever sees it."""

import os
import re
import shutil
from collections.abc import Sequence

from scalebench.errors import UsageError
from scalebench.settings import launchers
from scalebench.settings.request import Request

_PLACEHOLDER = re.compile(r"\{(gpus|device_ids|batch|global_batch)\}")


def names_batch(words: Sequence[str]) -> bool:
    return any("{batch}" in word or "{global_batch}" in word for word in words)


def command_words(command: Sequence[str]) -> list[str]:
    """Any program's command line."""
    words = [os.fspath(word) for word in command]
    if not words:
        raise UsageError("No command follows --.", "Write `--from-log -- python train.py ARGS`.")
    if not _PLACEHOLDER.search(words[0]) and not shutil.which(words[0]):
        raise not_a_program(words[0])
    return words


def not_a_program(word: str) -> UsageError:
    hints = {
        "=": "Set variables with env: `-- env NAME=VALUE COMMAND`.",
        " ": "Write the command as separate words, or as `-- sh -c 'COMMAND'`.",
        ".sh": f"Check the path, or put the shell first: `-- bash {word}`.",
        ".py": f"Put the interpreter first: `-- python {word}`.",
    }
    remedy = next((hint for mark, hint in hints.items() if mark in word), "Check the path.")
    return UsageError(f"{word} is not a program that can be run.", remedy)


def fixed_variables(request: Request) -> dict[str, str]:
    """Those that a script's line sets alike at every size."""
    variables = launchers.variables_of(request.job.words) if request.job.kind == "script" else {}
    return {name: value for name, value in variables.items() if not _PLACEHOLDER.search(value)}


def fill(request: Request, devices: int, batch_size: int, device_ids: str) -> list[str]:
    """The words for one launch. Braces that are no placeholder stay as they are."""
    values = {
        "gpus": devices,
        "device_ids": device_ids,
        "batch": batch_size,
        "global_batch": batch_size * devices * request.grad_accum,
    }
    return [_PLACEHOLDER.sub(lambda name: str(values[name[1]]), word) for word in request.job.words]
