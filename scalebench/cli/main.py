"""The entry point: every error becomes a message and an exit code here."""

import errno
import os
import re
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from scalebench.cli import measuring, saved, watching
from scalebench.cli.help import Program
from scalebench.cli.output import Interrupted, fail
from scalebench.errors import ScalebenchError, UsageError, explained
from scalebench.version import VERSION


@click.group(
    cls=Program,
    context_settings={
        "max_content_width": 120,
        "help_option_names": ["-h", "--help"],
        # torchrun's flags are spelt both ways.
        "token_normalize_func": lambda token: token.replace("_", "-"),
    },
    commands=[
        each
        for module in (measuring, saved, watching)
        for each in vars(module).values()
        if isinstance(each, click.Command)
    ],
    epilog="""\b
Completion: eval "$(_SCALEBENCH_COMPLETE=bash_source scalebench)"
""",
)
@click.version_option(VERSION, prog_name="scalebench")
def cli() -> None:
    """Measure how training scales over devices, and find out why it does not."""


_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_OUTPUT_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_NUMBERS = re.compile(r"[\d,\uff0c]+")
_OPEN_LIST = re.compile(rf"(.* )?--(gpus|device[-_]ids)[ =]{_NUMBERS.pattern}")


def _interrupt(number: int, _: object) -> None:
    # A second Ctrl-C must not cut the saving short.
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise Interrupted(number)


def _rejoin_lists(arguments: list[str]) -> list[str]:
    """The shell splits an unquoted `--gpus 1, 4, 8` into three words."""
    joined: list[str] = []
    for word in arguments:
        if _NUMBERS.fullmatch(word) and _OPEN_LIST.fullmatch(" ".join(joined[-2:])):
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined


def main() -> NoReturn:
    for number in _SIGNALS:
        # Under nohup a hang-up is meant to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    words = sys.argv[1:] or ["--help"]
    own = words[: words.index("--")] if "--" in words else words
    arguments = _rejoin_lists(own) + words[len(own) :]
    as_json = "--json" in own
    sys.excepthook = lambda _, error, __: _report_own_fault(error, as_json)
    try:
        code = _run(arguments, as_json)
        sys.stdout.flush()
    except OSError as error:
        # Python would complain again at exit of what it still cannot write.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            # A reader that has gone, as `head` does, has all that it wanted.
            if not isinstance(error, BrokenPipeError):
                remedy = "Send it elsewhere. What was measured is saved, for `scalebench report`."
                fail(f"Cannot write the output: {error.strerror}.", remedy, 1, as_json=False)
        code = 1
    sys.exit(code)


def _report_own_fault(error: BaseException, as_json: bool) -> None:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = f"A fault in scalebench: {error!r}, at {frame.filename}, line {frame.lineno}."
    remedy = "Please report it. The same call in the Python API gives the whole traceback."
    fail(message, remedy, 1, as_json)


def _run(arguments: list[str], as_json: bool) -> int:
    """Raises only where the output itself cannot be written."""
    try:
        return cli.main(arguments, "scalebench", standalone_mode=False) or 0
    except ScalebenchError as error:
        problem = error
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "scalebench"
        problem = UsageError(error.format_message(), f"See `{command} --help`.")
    except (click.Abort, Interrupted) as error:
        cause = error if isinstance(error, Interrupted) else error.__cause__
        return fail("Interrupted.", "", getattr(cause, "exit_code", 130), as_json)
    except OSError as error:
        if error.filename is None and error.errno in _OUTPUT_ERRORS:
            raise
        problem = explained(error)
    return fail(problem.message, problem.remedy, problem.exit_code, as_json)
