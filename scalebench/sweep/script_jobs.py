"""Turns the words after -- into a job, and decides who starts its ranks."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from scalebench.errors import UsageError
from scalebench.launch.hooked import OTHER_STARTERS, refusal_of
from scalebench.settings import launchers, placeholders
from scalebench.settings.job import Job

_SHELLS = ("sh", "bash", "zsh", "dash")
_OUT_OF_REACH = ("ssh", "sudo", "docker", "podman")
_HAS_TORCH = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"


def script_job(line: Sequence[str]) -> Job:
    words = tuple(map(os.fspath, line))
    variables, command = launchers.split_variables(words)
    path = variables.get("PATH")
    start = launchers.read_start(command)
    if start is None:
        _check_program(command, path)
        return hooked_job(words, command)
    name = start.name
    if start.is_program:
        name = Path(_found(name, path)).name
    elif start.script[0] != "-m":
        if not os.path.isfile(name):
            raise UsageError(f"{name} does not exist.", f"Check the path. {launchers.FORMS}")
        name = os.path.abspath(name)
    is_hooked = bool(start.python_options) or _names_another_python(start.program, path)
    if is_hooked and start.program:
        _found(start.program, path)
    return Job("script", name, words, os.getcwd(), is_hooked)


def hooked_job(words: tuple[str, ...], command: Sequence[str]) -> Job:
    """Of a line that is run as written. `command` is the line without its leading variables."""
    files = (os.path.abspath(word) for word in scripts_in(command) if os.path.isfile(word))
    return Job("script", next(files, Path(command[0]).name), words, os.getcwd(), is_hooked=True)


def scripts_in(words: Sequence[str]) -> Iterator[str]:
    return (word for word in words if re.fullmatch(r"[\w./-]+\.(py|sh)", word))


def _found(program: str, path: str | None) -> str:
    beside_us = shutil.which(program, path=str(Path(sys.executable).parent))
    if found := shutil.which(program, path=path) or beside_us:
        return found
    raise placeholders.not_a_program(program)


def _check_program(command: list[str], path: str | None) -> None:
    name = Path(command[0]).name
    if name in (*OTHER_STARTERS, *_OUT_OF_REACH):
        raise refusal_of(name)
    if not shutil.which(command[0], path=path):
        raise placeholders.not_a_program(command[0])
    file = "".join(command[1:2])
    if name in _SHELLS and file.endswith(".sh") and " " not in file and not os.path.isfile(file):
        raise UsageError(f"{file} does not exist.", "Check the path.")


def _names_another_python(program: str | None, path: str | None) -> bool:
    """A bare name that could not run the job, being absent or without torch, stands for ours."""
    if program is None:
        return False
    found = shutil.which(program, path=path)
    if found is None:
        return os.sep in program
    if not launchers.is_python(program):
        with open(found, "rb") as file:
            first_line = os.fsdecode(file.readline(4096))
        return not _is_ours(first_line.removeprefix("#!").strip())
    if _is_ours(found):
        return False
    # From the root folder, where no folder of the user's can pass for torch.
    question = [os.path.abspath(found), "-c", _HAS_TORCH]
    return os.sep in program or subprocess.call(question, cwd=os.sep) == 0


def _is_ours(python: str) -> bool:
    """Environments link to one interpreter, so the folder that holds the link tells them apart."""
    theirs, ours = Path(python), Path(sys.executable)
    return theirs.parent.resolve() == ours.parent.resolve() and theirs.resolve() == ours.resolve()
