"""One launch's protection, of either kind: where its writes land, and how to enter it."""

import json
import os
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scalebench.protection import caches, diversion, landlock, trees
from scalebench.protection.diversion.mirror import STATE_BYTES, Mirror
from scalebench.protection.inside import MARKS, Entrance
from scalebench.protection.mounts import is_within
from scalebench.protection.overlay import Namespace

_ANY_DEPTH = 16


@dataclass(frozen=True)
class Folders:
    """All without links in their paths."""

    layer: Path
    """Empty; it takes what the launch writes."""
    carried: Path
    """What earlier launches left for this one, which the layer takes over."""
    compiled: Path
    scratch: Path
    """The launch's own: local, and with a path that is short enough for sockets."""
    through: list[str]
    """The launch writes these in place."""
    hidden: list[str]
    channels: list[str]


class Layer(ABC):
    entrance: Entrance
    environ: dict[str, str]
    """Variables that the launch's processes need."""
    uppers: dict[str, Path]
    """For some of the user's folders, the one that takes what is written beneath it."""

    @abstractmethod
    def close(self) -> None:
        """Once the processes are gone. The uppers then hold only what the job wrote."""

    @abstractmethod
    def can_move(self, folder: str, path: str) -> bool:
        """Whether this folder of an upper may serve the next launch as it is, for that path."""


class OverlayLayer(Layer):
    def __init__(self, folders: Folders) -> None:
        (marks := folders.scratch / "marks").mkdir()
        self._namespace = Namespace(
            folders.layer, folders.carried, folders.through, folders.channels, folders.hidden
        )
        self.entrance = Entrance(holder=self._namespace.pid)
        self.environ, self.uppers = {MARKS: str(marks)}, self._namespace.uppers

    def close(self) -> None:
        self._namespace.close()

    def can_move(self, folder: str, path: str) -> bool:
        # A folder that the job has renamed would go on showing the original's files.
        names = os.listxattr(folder, follow_symlinks=False)
        return not any(name.endswith("overlay.redirect") for name in names)


class LandlockLayer(Layer):
    def __init__(self, folders: Folders) -> None:
        tree, marks = folders.layer / "tree", folders.layer / "marks"
        state, temporary = folders.scratch / "mirror", folders.scratch / "tmp"
        for folder in (marks, state, temporary, folders.compiled):
            folder.mkdir(exist_ok=True)
        folders.carried.rename(tree)
        (state / "state").write_bytes(bytes(STATE_BYTES))
        self.uppers = {"/": tree}
        (headers := temporary / caches.inductors_own()).symlink_to(folders.compiled)
        self._links = {headers: str(folders.compiled)}
        self.environ = {MARKS: str(marks), "TMPDIR": str(temporary)}
        # Otherwise Hugging Face downloads in native code, which cannot be diverted.
        self.environ["HF_HUB_DISABLE_XET"] = "1"
        self.environ |= {name: str(folders.compiled / name.lower()) for name in caches.COMPILERS}

        # Libraries write and read these in native code, so each gets a real folder in its place.
        stand_ins = folders.layer / "stand-ins"
        for name, real in sorted(caches.hugging_face().items(), key=lambda item: item[1]):
            self.environ[name] = str(trees.beneath(stand_ins, real))
            if not is_within(real, *self.uppers.keys() - {"/"}):
                self._stand_in(real, trees.beneath(stand_ins, real), _ANY_DEPTH)
        self._stand_in(os.path.realpath(tempfile.gettempdir()), temporary, depth=1)

        direct = [*folders.through, *map(str, (stand_ins, marks, folders.compiled))]
        mirror = {"tree": str(tree), "state": str(state), "direct": direct}
        Mirror(str(tree), str(state), direct, folders.hidden).note_shared_memory()
        self.environ[diversion.VARIABLE] = json.dumps({**mirror, "hidden": folders.hidden})
        self.entrance = Entrance(
            writable=(str(tree), *direct, *filter(_is_fifo, folders.channels)),
            landlock_version=landlock.version(),
        )

    def _stand_in(self, real: str, stand_in: Path, depth: int) -> None:
        carried = trees.beneath(self.uppers["/"], real)
        for source in (real, str(carried)):
            self._links |= caches.link_into(stand_in, source, depth)
        self.uppers[real] = stand_in

    def close(self) -> None:
        for link, target in self._links.items():
            with suppress(OSError):
                if os.readlink(link) == target:
                    link.unlink()

    def can_move(self, folder: str, path: str) -> bool:
        # A stand-in holds only a part of its folder; the rest is in the tree.
        return folder == str(trees.beneath(self.uppers["/"], path))


def _is_fifo(path: str) -> bool:
    with suppress(OSError):
        return Path(path).is_fifo()
    return False
