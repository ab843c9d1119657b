"""Whether two requests ask for the same measurement: to resume a run, or to join its nodes."""

from collections.abc import Collection

from scalebench import words
from scalebench.records import Header
from scalebench.spec import Request, flag

# They limit how long scalebench waits, not what it measures.
MAY_CHANGE = ("time_budget", "stall_timeout", "start_timeout", "join_timeout")
_NAMES = {"target": "the target", "script": "the command", "cwd": "the working folder"}


def in_words(request: Request, leave_out: Collection[str]) -> dict[str, str]:
    masked = request.masked()
    return {
        _NAMES.get(name) or flag(name): _shown(getattr(masked, name))
        for name in Request.__struct_fields__
        if name not in leave_out
    }


def _shown(value: object) -> str:
    if value is None or value in ((), {}):
        return "not given"
    if isinstance(value, dict):
        return " ".join(f"{key}={each}" for key, each in sorted(value.items()))
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def changes(then: Header, now: Header) -> list[str]:
    """What forbids resuming the first run as the second."""
    if then.command != now.command or not (then.machine and now.machine):
        return [f"it was made by `scalebench {then.command}`"]
    old, new = in_words(then.request, MAY_CHANGE), in_words(now.request, MAY_CHANGE)
    found = [
        f"{name} was {old[name]} and is now {new[name]}" for name in old if old[name] != new[name]
    ]
    if then.workload_sha256 != now.workload_sha256 and then.request.target == now.request.target:
        found.append(f"the {'script' if now.request.script else 'workload file'} has changed")
    if (then.machine.cpu, then.machine.cores) != (now.machine.cpu, now.machine.cores):
        found.append("the CPU or the number of usable cores has changed")
    if then.machine.environ != now.machine.environ:
        names = {name for name, _ in then.machine.environ.items() ^ now.machine.environ.items()}
        found.append(f"{words.series(sorted(names))} changed in the environment")
    return found
