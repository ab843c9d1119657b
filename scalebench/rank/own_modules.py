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
from scalebench.rank.script.patching import patch
from scalebench.records import Loaded, Module
from scalebench.text.stack_frames import is_users

_PACKAGE = Path(__file__).resolve().parents[1]


class OwnModules:
    def __init__(self, launch: Launch) -> None:
        self._request = launch.request
        self._named = digests.named_files(launch.request)
        self._modules: dict[str, Module] = {}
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
        if not is_users(file):
            return
        path = Path(os.path.abspath(file))
        if path.is_relative_to(_PACKAGE) or self._is_generated(path):
            return
        with suppress(OSError):
            digest, shown = digests.plain_digest(path.read_bytes()), digests.printable(str(path))
            self._modules.setdefault(shown, Module(digests.printable(name), shown, digest))

    def _is_generated(self, path: Path) -> bool:
        """Compilers and hubs write modules to the temporary folder and to caches."""
        scratch = Path(tempfile.gettempdir())
        if ".cache" in path.parts and not any(".cache" in home.parts for home in self._homes):
            return True
        homes = [home for home in self._homes if not scratch.is_relative_to(home)]
        is_at_home = path.parent == scratch or any(map(path.is_relative_to, homes))
        return path.is_relative_to(scratch) and not is_at_home

    def record(self) -> Loaded:
        named = digests.since(self._named, self._request)
        written = tuple(file.name for file in named if file.was_saved)
        return Loaded(tuple(self._modules.values()), written)
