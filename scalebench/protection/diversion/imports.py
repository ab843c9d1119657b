"""Imports find the modules that a job has generated or unpacked, which lie in the mirror.

Python's import system calls the kernel directly, and would find none, or the user's older one.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery
from typing import Any

from .mirror import Mirror

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def _finder_for_new_folder(path: str) -> machinery.FileFinder:
    if not os.path.isdir(path):
        raise ImportError("not a folder", path=path)
    return machinery.FileFinder(path, *_LOADERS)


def replace(mirror: Mirror) -> None:
    original = machinery.FileFinder.find_spec

    def find_spec(finder: Any, name: str, target: Any = None) -> Any:
        try:
            folder = mirror.find(finder.path)
        except OSError:
            return original(finder, name, target)
        if not folder.is_mirrored:
            return original(finder, name, target)
        new = original(machinery.FileFinder(mirror.tree + folder.path, *_LOADERS), name, target)
        # A package that was found in the mirror may have its other modules in the user's folder.
        if finder.path.startswith(mirror.tree):
            finder = machinery.FileFinder(folder.actual, *_LOADERS)
        old = original(finder, name, target)
        # A spec without a loader is a mere folder, which the mirror has wherever it holds a file.
        return new if new and new.loader else old or new

    machinery.FileFinder.find_spec = find_spec  # type: ignore[method-assign, assignment]
    sys.path_hooks.append(_finder_for_new_folder)
