"""Hashes each of the user's own modules as it is loaded, so that a later save cannot hide."""

import os
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from scalebench.launch import digests
from scalebench.launch.messages import Launch
from scalebench.rank.patching import patch
from scalebench.records import Loaded, Module
from scalebench.store.files import Appender
from scalebench.text.stack_frames import is_users

_PACKAGE = Path(__file__).resolve().parents[1]


class OwnModules:
    """Each is recorded at once, since a launch that dies later may still give its figures."""

    def __init__(self, launch: Launch, index: int, out: Appender) -> None:
        self._request, self._out = launch.request, out
        # Another node's ranks all load the same files, so one speaks for them.
        self._writer_pid = os.getpid() if launch.node == 0 or launch.local(index) == 0 else None
        self._named = digests.named_files(launch.request)
        self._seen: set[Path] = set()
        source = launch.request.job.source
        homes = [os.getcwd(), *sys.path, os.path.dirname(source or "")]
        self._homes = [Path(home) for home in homes if os.path.isabs(home)]
        if launch.request.job.kind == "script":
            # runpy reads a script's file itself.
            self._see("__main__", launch.words[0])

        @patch("get_code", SourceFileLoader)
        def _(original: Any, loader: SourceFileLoader, name: str) -> Any:
            self._see(name, loader.path)
            return original(loader, name)

    def _see(self, name: str, file: str) -> None:
        # Loader workers inherit the hook, and the rank's file has one writer.
        if not is_users(file) or os.getpid() != self._writer_pid:
            return
        path = Path(os.path.abspath(file))
        if path in self._seen or path.is_relative_to(_PACKAGE) or self._is_generated(path):
            return
        self._seen.add(path)
        with suppress(OSError):
            digest, shown = digests.plain_digest(path.read_bytes()), digests.printable(str(path))
            self._out.write(Loaded((Module(digests.printable(name), shown, digest),)))

    def _is_generated(self, path: Path) -> bool:
        """Compilers and hubs write modules to the temporary folder and to caches."""
        scratch = Path(tempfile.gettempdir())
        if ".cache" in path.parts and not any(".cache" in home.parts for home in self._homes):
            return True
        homes = [home for home in self._homes if not scratch.is_relative_to(home)]
        is_at_home = path.parent == scratch or any(map(path.is_relative_to, homes))
        return path.is_relative_to(scratch) and not is_at_home

    def record_writes(self) -> None:
        named = digests.since(self._named, self._request)
        if written := tuple(file.name for file in named if file.was_saved):
            self._out.write(Loaded(written=written))
