"""Digests of the files and the secrets that a request names, to tell later if they changed.

Runs get shared, and a weak password can be guessed from its hash. So whatever holds a secret gets
an HMAC, under a key that no run holds.
"""

import functools
import hashlib
import hmac
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from scalebench.errors import UsageError
from scalebench.launch.nodes.secret import shared_secret
from scalebench.records.work import KEYED, Module, NamedFile
from scalebench.settings import masking
from scalebench.settings.request import Request
from scalebench.settings.secret_names import can_name_a_secret
from scalebench.text.stack_frames import is_users

SMALL_FILE_BYTES = 1 << 20
# File times come from a coarser clock, or from a file server's.
_CLOCK_SLACK_S = 1.0
_SYSTEM = ("/dev/", "/proc/", "/sys/")


class Sighting(NamedTuple):
    path: str
    digest: str
    stamp: tuple[int, int]


def plain_digest(content: bytes) -> str:
    # A checkout on another machine may have other line endings.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


@functools.cache
def _stretched(secret: bytes) -> bytes:
    """Slowly, since a secret that the user chose may itself be weak."""
    return hashlib.scrypt(secret, salt=b"scalebench digests", n=1 << 14, r=8, p=1)


def _keyed_digest(content: bytes) -> str | None:
    """None where the user can keep no key, as in a read-only home."""
    try:
        key = _stretched(shared_secret())
    except UsageError:
        return None
    which = hashlib.sha256(key).hexdigest()[:8]
    return f"{KEYED}{which}-{hmac.new(key, content, 'sha256').hexdigest()[:32]}"


def of_masked_values(request: Request) -> dict[str, str | None]:
    """By the names that the user knows them by."""
    shown = request.masked()
    words = zip(request.job.words, shown.job.words, strict=True)
    hidden = {"the command": "\0".join(word for word, masked in words if word != masked)}
    for key, value in request.options.items():
        hidden[f"--set {key}"] = "" if value == shown.options[key] else value
    for name, text in (("--data", request.data), ("--pattern", request.pattern)):
        hidden[name] = text if text and masking.masked_text(text) != text else ""
    return {name: _keyed_digest(os.fsencode(text)) for name, text in hidden.items() if text}


def _file_digest(name: str, content: bytes) -> str | None:
    text = content.decode(errors="replace")
    # A file of one word may be a password, whatever it is called.
    is_plain = len(text.split()) != 1 and not can_name_a_secret(os.path.basename(name))
    digest = plain_digest(content)
    if is_plain and masking.masked_text(text) == text:
        return digest
    return _keyed_digest(digest.encode())


def _names(request: Request) -> Iterator[str]:
    """Each argument, and the parts of one such as --config=a.yaml,b.yaml or @arguments.txt."""
    for word in (*request.job.words, *request.options.values(), request.data or ""):
        yield word
        yield from re.split(r"""[\s=,;:@'"\[\]]+""", word)


def named_files(request: Request) -> dict[str, Sighting]:
    """The small files among a request's arguments, as they are now."""
    found = {}
    for name in dict.fromkeys(filter(None, _names(request))):
        # Most arguments are no files, and some cannot even be paths.
        with suppress(OSError, ValueError):
            path = os.path.abspath(os.path.join(request.job.cwd or "", os.path.expanduser(name)))
            is_installed = not is_users(path) or re.search(r"(?:/usr|env\d*)/bin/[^/]+$", path)
            status = os.stat(path)
            is_small = stat.S_ISREG(status.st_mode) and status.st_size <= SMALL_FILE_BYTES
            if is_small and not is_installed and not path.startswith(_SYSTEM):
                with open(path, "rb") as file:
                    digest = _file_digest(name, file.read(SMALL_FILE_BYTES))
                if digest:
                    found[name] = Sighting(path, digest, (status.st_mtime_ns, status.st_size))
    return found


def since(before: dict[str, Sighting], request: Request) -> tuple[NamedFile, ...]:
    """What has become of the files that `named_files` saw."""
    now = named_files(request)
    return tuple(
        NamedFile(
            name=name,
            path=printable(then.path),
            digest=then.digest,
            digest_after=now[name].digest if name in now else None,
            was_saved=now.get(name) != then,
        )
        for name, then in before.items()
    )


def is_generated(module: Module, began_s: float) -> bool:
    """Whether only the protected job saw this content, in a launch that began at that time."""
    try:
        with open(module.path, "rb") as file:
            is_untouched = os.fstat(file.fileno()).st_ctime < began_s - _CLOCK_SLACK_S
            return is_untouched and plain_digest(file.read()) != module.digest
    except OSError:
        # A path that was masked, or is not UTF-8, cannot be found again.
        return masking.MASK not in module.path and "\\" not in module.path


def printable(path: str) -> str:
    """A name that is not UTF-8 reaches Python as surrogates, which JSON cannot hold."""
    return path.encode(errors="backslashreplace").decode()
