"""The protection that needs no privilege: the kernel refuses writes outside a few folders."""

import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

from scalebench.protection import seccomp
from scalebench.protection.mounts import SHARED_MEMORY, call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38

_WRITE_FILE, _REMOVE_FILE, _MAKE_FILE, _MAKE_SOCKET = 1 << 1, 1 << 5, 1 << 8, 1 << 9
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_REFER_SINCE, _TRUNCATE_SINCE = 2, 3
_CONTENTS = _WRITE_FILE | _TRUNCATE
_KERNEL_RIGHTS = {
    "/dev": _WRITE_FILE,
    "/proc": _CONTENTS,
    "/sys": _CONTENTS,
    "/dev/mqueue": _CONTENTS | _MAKE_FILE | _REMOVE_FILE,
    "/dev/hugepages": _CONTENTS | _MAKE_FILE | _REMOVE_FILE,
    # Loader workers and NCCL make their files here. A right cannot be limited to new files.
    SHARED_MEMORY: _CONTENTS | _MAKE_FILE | _MAKE_SOCKET | _REMOVE_FILE,
}


def version() -> int:
    """Of the kernel's Landlock. Raises OSError where it cannot be used."""
    seccomp.check()
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError("the kernel lacks it, or has it turned off") from error


def restrict(writable: Iterable[str], abi: int) -> None:
    """Binds the calling thread and all that it starts from now on."""
    handled = _WRITE_FILE | _REMOVE_AND_MAKE
    if abi >= _REFER_SINCE:
        handled |= _REFER
    if abi >= _TRUNCATE_SINCE:
        handled |= _TRUNCATE
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    for path, rights in {**_KERNEL_RIGHTS, **dict.fromkeys(writable, handled)}.items():
        with suppress(FileNotFoundError, PermissionError):
            _allow(ruleset, path, rights & handled)
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    seccomp.restrict(truncation=abi < _TRUNCATE_SINCE)


def _allow(ruleset: int, path: str, rights: int) -> None:
    fd = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _CONTENTS
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
    finally:
        os.close(fd)
