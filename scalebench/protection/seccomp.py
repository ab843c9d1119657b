"""Refuses the changes that Landlock does not govern: of a file's mode, owner, times or attributes.

A filter cannot read a path, so it refuses every such call that takes one. Those that take a
descriptor stay, since programs use them on the files that they are writing.
"""

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from scalebench.protection.mounts import call


class _Calls(NamedTuple):
    architecture: int
    seccomp: int
    by_path: tuple[int, ...]
    """chmod, chown, utime, setxattr and removexattr, in all their forms."""
    utimensat: int
    truncate: int
    opens: dict[int, int]
    """For each call that opens a file, which argument has the flags."""


# fchmodat2, setxattrat, removexattrat and file_setattr have one number everywhere, as has openat2.
_NEWER = (452, 463, 466, 469)
_OPENAT2 = 437
_X86 = (90, 92, 94, 132, 188, 189, 197, 198, 235, 260, 261, 268)
_MACHINES = {
    "x86_64": _Calls(0xC000003E, 317, _X86, 280, 76, {2: 1, 257: 2}),
    "aarch64": _Calls(0xC00000B7, 277, (5, 6, 14, 15, 53, 54), 88, 45, {56: 2}),
}
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x50000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER, _IS_ACTION_AVAILABLE = 1, 2
# Or older kernels turn on a mitigation that slows the whole process.
_KEEP_SPECULATION = 4


def check() -> None:
    machine = os.uname().machine
    if machine not in _MACHINES:
        raise OSError(f"scalebench does not know the system calls of {machine}")
    try:
        action = struct.pack("I", _FAIL)
        call("syscall", _MACHINES[machine].seccomp, _IS_ACTION_AVAILABLE, 0, action)
    except OSError as error:
        raise OSError("seccomp filters, which it needs beside it, are not available") from error


def _step(code: int, value: int, skip_if: int = 0, skip_else: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if, skip_else, value)


def _for_call(number: int, *steps: bytes) -> list[bytes]:
    return [_step(_IF_EQUAL, number, skip_else=len(steps)), *steps]


def restrict(truncation: bool) -> None:
    """`truncation` refuses that too, for a Landlock that is too old to."""
    calls = _MACHINES[os.uname().machine]
    allow, refuse = _step(_RETURN, _ALLOW), _step(_RETURN, _FAIL | errno.EACCES)
    steps = [
        _step(_LOAD, _ARCHITECTURE_AT),
        _step(_IF_EQUAL, calls.architecture, skip_if=1),
        allow,
        _step(_LOAD, _NUMBER_AT),
    ]
    for number in (*calls.by_path, *_NEWER):
        steps += _for_call(number, refuse)
    # With a null path, which is two words of zero, it acts on a descriptor.
    steps += _for_call(
        calls.utimensat,
        _step(_LOAD, _ARGUMENTS_AT + 8),
        _step(_IF_EQUAL, 0, skip_else=3),
        _step(_LOAD, _ARGUMENTS_AT + 12),
        _step(_IF_EQUAL, 0, skip_else=1),
        allow,
        refuse,
    )
    if truncation:
        steps += _for_call(calls.truncate, refuse)
        steps += _for_call(_OPENAT2, _step(_RETURN, _FAIL | errno.ENOSYS))
        # O_TRUNC empties even a file that is opened for reading.
        for number, flags in calls.opens.items():
            steps += _for_call(
                number,
                _step(_LOAD, _ARGUMENTS_AT + 8 * flags),
                _step(_AND, os.O_TRUNC | os.O_ACCMODE),
                _step(_IF_EQUAL, os.O_TRUNC | os.O_RDONLY, skip_else=1),
                refuse,
                allow,
            )
    steps.append(allow)
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    call("syscall", calls.seccomp, _SET_FILTER, _KEEP_SPECULATION, program)
