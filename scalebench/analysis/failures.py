"""Whether a launch succeeded and, if not, which rank caused it."""

import re
import signal

from msgspec.structs import replace

from scalebench.analysis import remedies
from scalebench.analysis.advice import Advice
from scalebench.analysis.hangs import hang
from scalebench.analysis.logs.stretches import stretches, what_is_missing
from scalebench.analysis.pauses import is_spoiled, paused_s
from scalebench.records import (
    EXIT_CANNOT_RECORD,
    Ending,
    FailureKind,
    Finished,
    Profiling,
    Raised,
)
from scalebench.results import Failure
from scalebench.settings.masking import masked
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.reading import TrialData
from scalebench.text import humanize

RESUME = "Finish the run with --resume."
_CHECK_MACHINE = "Check the machine with `scalebench doctor`."
_WRITTEN_ON_ANOTHER_NODE = (
    "If the job writes that file on another node, this one cannot see it while your files are "
    "protected: make it before the sweep, or pass --write-in-place."
)
_LINK_ERROR = re.compile("NCCL|Connection (closed|reset)")


def verdict(data: TrialData, request: Request) -> Failure | None:
    """None only if every rank wrote its last record, has all its steps, and exited with 0."""
    failure = None if _reached_profile(data) else _cause(data, request)
    failure = failure or _spoiled(data, request)
    if failure is None:
        return None
    if data.ending and data.ending.protection and failure.kind in ("exception", "early-exit"):
        failure = _under_protection(failure, data.ending, data.node_of(failure.rank or 0))
    real = data.window("real")
    wall_s = real["wall_s"].sum() / len(real)
    log = None if failure.rank is None else data.ranks[failure.rank].log
    if data.folder and request.job.kind == "command":
        log = data.folder / layout.OUTPUT
    on_node = data.nodes > 1 and failure.rank is not None
    return replace(
        # Runs of early releases may hold secrets that were not masked then.
        masked(failure),
        node=data.node_of(failure.rank or 0) if on_node else failure.node,
        log=None if log is None else str(log),
        steps_saved=real.shape[1],
        fps_so_far=float(real["samples"].sum() / wall_s) if wall_s and not data.added else None,
    )


def _reached_profile(data: TrialData) -> bool:
    """Whether every figure had been recorded, so that a failure could cost only the profile."""
    return bool(data.ranks) and all(
        (before := rank.first(Profiling)) and before.finished.steps <= len(rank.steps)
        for rank in data.ranks
    )


def profile_failure(data: TrialData, request: Request) -> Failure | None:
    return masked(_cause(data, request)) if _reached_profile(data) else None


def _under_protection(failure: Failure, ending: Ending, node: int) -> Failure:
    if line := ending.refused_write:
        before = "" if line in failure.message else f" Before that: {line}"
        message = failure.message + before
        return replace(failure, message=message, action=remedies.way_past_protection(ending))
    if node and failure.message.startswith("FileNotFoundError"):
        return replace(failure, action=_WRITTEN_ON_ANOTHER_NODE)
    return failure


def _cause(data: TrialData, request: Request) -> Failure | None:
    ending = data.ending
    if ending is None or ending.reason in ("interrupted", "launcher-died"):
        message = "The sweep was ended during this launch."
        return Failure(rank=None, kind="interrupted", message=message, action=RESUME)
    if ending.lost:
        return Failure(
            rank=None,
            node=ending.lost.node,
            kind="hang" if ending.lost.silent else "early-exit",
            message=ending.lost.message,
            action=f"Check that node{' and its link' if ending.lost.silent else ''}. {RESUME}",
        )
    if ending.reason == "stopped":
        limit = humanize.duration(ending.limit_s)
        message = f"The job was stopped (SIGSTOP, or a scheduler) and not continued within {limit}."
        action = f"Find what stopped it; --start-timeout sets how long to wait. {RESUME}"
        return Failure(rank=None, kind="signal", message=message, action=action)
    if data.trial.task == "logged":
        return _command_failure(data, request, ending)
    # A rank that raises stays alive, so one that has died did so on its own account.
    for rank, (exit_, own) in enumerate(zip(ending.ranks, data.ranks, strict=True)):
        if exit_.code or (exit_.code == 0 and not own.first(Finished)):
            return _death(data, request, ending, rank)
    raised = [(r, rank) for rank, own in enumerate(data.ranks) if (r := own.first(Raised))]
    if raised:
        # Clocks order one node's errors. Across nodes, a lost connection is an effect.
        firsts = {data.node_of(r): (e, r) for e, r in sorted(raised, key=lambda p: -p[0].at_s)}
        error, rank = min(firsts.values(), key=lambda p: ("Connection" in p[0].message, p[1]))
        return _exception(data, request, error, rank)
    if ending.reason != "exited":
        return hang(data, ending, Advice(request, data.built))
    for rank, own in enumerate(data.ranks):
        finished = own.first(Finished)
        if finished is None or finished.steps != len(own.steps):
            message = "The rank's record of its steps is incomplete."
            return Failure(rank=rank, kind="early-exit", message=message, action=RESUME)
    return None


def _spoiled(data: TrialData, request: Request) -> Failure | None:
    if not is_spoiled(data, request):
        return None
    length = humanize.duration(paused_s(data.pauses))
    message = f"The job was paused for {length}, which left too few steps to measure."
    action = f"Find what stops or suspends it. {RESUME}"
    return Failure(rank=None, kind="interrupted", message=message, action=action)


def _command_failure(data: TrialData, request: Request, ending: Ending) -> Failure | None:
    """Its ranks are its own affair, so none can be named."""
    code = next((exit_.code for exit_ in ending.ranks), 0) or 0
    said = f" It printed: {ending.last_words}" if ending.last_words else ""
    kind: FailureKind = "early-exit"
    action = "Read the command's output."
    if ending.reason in ("stalled", "no-start"):
        started, limit = ending.reason == "stalled", humanize.duration(ending.limit_s)
        kind, message = "hang", f"No {'' if started else 'known '}step line came for {limit}.{said}"
        action = f"If it is only slow, raise --{'stall' if started else 'start'}-timeout."
        action += "" if started else " If it prints another format, give --pattern."
    elif ending.reason == "failed":
        kind = "signal" if code < 0 else "exception"
        how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with {code}"
        if not code:
            how += " after a traceback"
        message = f"The command {how}.{said}"
        if ending.oom_kills or re.search("(?i)out of memory|ResourceExhausted", said):
            kind, action = "out-of-memory", "Give the command a smaller batch."
        action = remedies.for_message(said, Advice(request)) or action
    elif not data.logged:
        message = f"The command ended with no speed in a known format.{said}"
        action = "Have it print its step times, and name them with --pattern."
    elif missing := what_is_missing(stretches(data, request), "The command's output"):
        message, action = missing
    else:
        return None
    return Failure(rank=None, kind=kind, message=message, action=action)


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _death(data: TrialData, request: Request, ending: Ending, rank: int) -> Failure:
    code = ending.ranks[rank].code or 0
    if code == EXIT_CANNOT_RECORD:
        message = "The rank could not write to the run folder: the disk is full, or a limit is hit."
        return Failure(rank=rank, kind="exception", message=message, action=f"Make room. {RESUME}")
    if code >= 0:
        message = f"The process exited with code {code} before it had finished."
        action = "Look for a call to exit in your code, and read the rank's log."
        return Failure(rank=rank, kind="early-exit", message=message, action=action)
    name = _signal_name(-code)
    if name == "SIGKILL" and ending.oom_kills:
        message = "The kernel killed it, as the host ran out of memory."
        action = remedies.smaller_batch(data, request)
        return Failure(rank=rank, kind="out-of-memory", message=message, action=action)
    message = f"Killed by {name} ({signal.strsignal(-code)})."
    action = remedies.for_signal(name, Advice(request, data.built))
    if name == "SIGABRT" and ending.last_words:
        # torch's watchdog thread aborts the process when NCCL reports an error.
        message += f" NCCL failed. {ending.last_words}"
        action = remedies.for_message(message, Advice(request, data.built)) or _CHECK_MACHINE
    return Failure(rank=rank, kind="signal", message=message, action=action)


def _exception(data: TrialData, request: Request, error: Raised, rank: int) -> Failure:
    fallback = "Correct that line." if error.where else "The log has the traceback."
    if _LINK_ERROR.search(error.message):
        fallback = _CHECK_MACHINE
    action = remedies.for_error(error, Advice(request, data.built)) or fallback
    if error.kind == "out-of-memory":
        action = remedies.smaller_batch(data, request)
    return Failure(
        rank=rank, kind=error.kind, message=error.message, action=action, where=error.where
    )
