"""What NCCL's log and its errors say."""

import re

_TRANSPORT = re.compile(r"Channel .* via (P2P|SHM|NET/\w+)")
# Where NCCL has nothing to say, torch's own stack follows at once.
_LAST_ERROR = re.compile(r"Last error:\r?\n(?!Exception raised)(\S.*)")
_LONGEST = 400


def transports_in(log: str) -> tuple[str, ...]:
    """Only channels count: NCCL names a network at start-up whether or not it uses one."""
    return tuple(sorted(set(_TRANSPORT.findall(log))))


def last_error(text: str) -> str | None:
    """The cause of an NCCL error. Its first line gives only a class, such as "invalid usage"."""
    found = _LAST_ERROR.search(text)
    return f"Last error: {found[1].strip()[:_LONGEST]}" if found else None
