"""Functions that open their files in native code are handed the mirror's path."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from .mirror import Mirror

_READ, _UPDATE = os.O_RDONLY, os.O_RDWR | os.O_CREAT
_WRITE = _UPDATE | os.O_TRUNC
# By module: the function, the position and the name of its path, and how it opens that.
_FUNCTIONS = {
    "torch": [
        ("_C.PyTorchFileWriter.__init__", 1, "", _WRITE),
        ("_C.PyTorchFileReader.__init__", 1, "", _READ),
        ("_C.ScriptModule.save", 1, "filename", _WRITE),
        ("_C.ScriptFunction.save", 1, "filename", _WRITE),
        ("_C.import_ir_module", 1, "", _READ),
        ("_C._autograd._ProfilerResult.save", 1, "", _WRITE),
        ("UntypedStorage.from_file", 0, "filename", _READ),
    ],
    "torch.distributed": [("FileStore.__init__", 1, "file_name", _UPDATE)],
    "torchvision.io.image": [
        ("write_file", 0, "filename", _WRITE),
        ("read_file", 0, "path", _READ),
    ],
    "safetensors": [("serialize_file", 1, "filename", _WRITE), ("safe_open", 0, "filename", _READ)],
    "tokenizers": [
        ("Tokenizer.save", 1, "path", _WRITE),
        ("Tokenizer.from_file", 0, "path", _READ),
    ],
    "sqlite3.dbapi2": [("connect", 0, "database", _UPDATE)],
    "subprocess": [("Popen.__init__", 10, "cwd", _READ)],
    "cv2": [("imwrite", 0, "filename", _WRITE)],
}


def _diverted_uri(mirror: Mirror, uri: str) -> str:
    parts = urlsplit(uri)
    if parts.path in ("", ":memory:") or "mode=memory" in parts.query:
        return uri
    # A database that is only read may be too large to copy.
    flags = _READ if re.search("mode=ro|immutable=1", parts.query) else _UPDATE
    try:
        place = mirror.for_writing(mirror.find(unquote(parts.path)), flags)
    except OSError:
        return uri
    return f"file:{quote(place)}?{parts.query}"


def _diverted(mirror: Mirror, original: Any, position: int, keyword: str, flags: int) -> Any:
    def place(path: Any) -> Any:
        if not isinstance(path, (str, os.PathLike)):
            return path
        # SQLite's names for what is not a plain file.
        if flags == _UPDATE and path in ("", ":memory:"):
            return path
        if flags == _UPDATE and str(path).startswith("file:"):
            return _diverted_uri(mirror, str(path))
        try:
            return mirror.for_writing(mirror.find(path), flags)
        except OSError:
            return path  # The library then fails in its own words.

    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = place(kwargs[keyword])
        elif len(args) > position:
            args = (*args[:position], place(args[position]), *args[position + 1 :])
        return original(*args, **kwargs)

    return function


def _replace_in(module: Any, mirror: Mirror) -> None:
    for dotted, position, keyword, flags in _FUNCTIONS[module.__name__]:
        *owners, name = dotted.split(".")
        # Where a version lacks the function or forbids this, the kernel refuses the write.
        with suppress(AttributeError, TypeError):
            home = functools.reduce(getattr, owners, module)
            original = getattr(home, name)
            function = _diverted(mirror, original, position, keyword, flags)
            is_static = inspect.isclass(home) and position == 0
            setattr(home, name, staticmethod(function) if is_static else function)
            package = sys.modules.get(module.__name__.rpartition(".")[0])
            if getattr(package, name, None) is original:
                setattr(package, name, function)


class _AfterImport:
    """A finder that leaves finding to the others, and acts once the module has run."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _FUNCTIONS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        # Each module from source has a loader of its own.
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            run = spec.loader.exec_module

            def run_and_replace(module: Any) -> None:
                run(module)
                _replace_in(module, self._mirror)

            spec.loader.exec_module = run_and_replace  # type: ignore[method-assign]
        return spec


def replace(mirror: Mirror) -> None:
    for name in _FUNCTIONS.keys() & sys.modules.keys():
        _replace_in(sys.modules[name], mirror)
    sys.meta_path.insert(0, _AfterImport(mirror))
