"""One node's protection for a whole sweep: each launch gets a layer, which is then sorted out."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from scalebench.errors import ScalebenchError
from scalebench.protection import caches, carrying, choice, inside, places, trees
from scalebench.protection.carrying import Written
from scalebench.protection.layers import Folders, LandlockLayer, Layer, OverlayLayer

KEPT_BYTES = 1 << 30
"""Of earlier launches' files. The latest launch's are kept whatever their size."""
BEFORE_TRAINING = "before-first-step"
_WORK = ".work"


@dataclass
class Protected:
    """A launch under way. Its caller fills in how it went."""

    layer: Layer
    only_prepares: bool = False
    """It ended well and takes no step, so all that it wrote was written before the first."""
    failure: str | None = None
    """What it printed last, if it failed."""


class Guard:
    def __init__(self, written: Path, job_places: list[str]) -> None:
        """`written` is to hold the job's files, and the first of its places is where it runs.

        Raises UsageError where nothing can protect.
        """
        self._written = written.resolve()
        # A sweep that was killed has left it.
        trees.remove(work := self._written / _WORK)
        work.mkdir(parents=True, mode=0o700)
        self._spare = Path(tempfile.mkdtemp(prefix="scalebench-")).resolve()
        self._carried: dict[str, tuple[int, int]] = {}
        """The stamp of each carried file."""
        self._untried: set[str] = set()
        """The carried files and folders with which no launch has reached its first step yet."""
        self._never_carried: set[str] = set()
        self._sizes: dict[Path, int] = {}
        self._library_caches = caches.of_libraries(job_places[0])
        self._users_caches = caches.of_the_user(job_places[0])
        self.deserves_retry = False
        """Whether the last launch may have failed because of what was carried, which is gone."""
        try:
            self.choice = choice.choose(job_places, [work, self._spare])
        except BaseException:
            self._remove_work()
            raise
        if self.choice.store != self._spare:
            self._spare.rmdir()
        self._channels = places.channels(job_places)
        self._prepared = set() if self.choice.maps_all_ids else places.writable_folders(job_places)
        self._tree = self.choice.store / "carried"
        self._tree.mkdir()

    @contextmanager
    def launch(self, name: str, scratch: Path, through: Sequence[Path]) -> Iterator[Protected]:
        """The launch writes `scratch` and `through` in place. Its processes must end within."""
        folders = Folders(
            # Always the same, since a cache may hold the paths of its own files.
            layer=self.choice.store / "layer",
            carried=self._tree,
            compiled=self.choice.store / "compiled",
            scratch=scratch.resolve(),
            through=[str(folder.resolve()) for folder in (*through, scratch)],
            hidden=[str(folder) for folder in (self._written, self._spare) if folder.exists()],
            channels=self._channels,
        )
        try:
            folders.layer.mkdir()
            for folder in self._prepared:
                trees.beneath(self._tree, folder).mkdir(parents=True, exist_ok=True)
            layer = (OverlayLayer if self.choice.kind == "overlay" else LandlockLayer)(folders)
        except OSError as error:
            trees.remove(folders.layer)
            message = f"Cannot protect your files for this launch: {error.strerror or error}."
            raise ScalebenchError(message, "Check the disk's free space, and --resume.") from error
        protected = Protected(layer)
        try:
            yield protected
        finally:
            layer.close()
            # A full disk must not cost the measurement.
            with suppress(OSError):
                self._sort_out(protected, self._written / name)
            trees.remove(folders.layer)

    def _sort_out(self, protected: Protected, kept: Path) -> None:
        """Each file goes to the next launch or to the run folder."""
        self._tree.mkdir(exist_ok=True)
        first_step_ns, being_written = inside.read_marks(protected.layer.environ[inside.MARKS])
        early_ns = math.inf if protected.only_prepares else first_step_ns or 0
        written = list(self._written_in(protected.layer, early_ns, being_written))
        unchanged = {file.path for file in written if self._carried.get(file.path) == file.stamp}
        self._learn(protected, first_step_ns is not None, self._carried.keys() - unchanged)

        reusable, never = carrying.reusable(written), self._never_carried
        carried = [f for f in written if f.path in reusable and not {f.path, f.new_part} & never]
        self._carried = {file.path: file.stamp for file in carried}
        others = [file for file in written if file.path not in self._carried]
        self._carry(protected.layer, carried, others)
        self._untried |= {
            file.new_part
            for file in carried
            if file.new_part and not (file.is_a_librarys or file.path in unchanged)
        }
        self._keep([file for file in others if not file.is_a_librarys], kept)

    def _written_in(self, layer: Layer, early_ns: float, still_open: set[str]) -> Iterator[Written]:
        known: dict[str, str | None] = {}
        libraries = tuple(f"{folder}/" for folder in self._library_caches)
        for real, upper in layer.uppers.items():
            for file, found in trees.files(upper):
                path = real.rstrip("/") + file[len(str(upper)) :]
                stamp = found.st_size, found.st_mtime_ns
                new_part = carrying.new_part(path, known)
                is_a_librarys = "/__pycache__/" in path or path.startswith(libraries)
                is_carried = self._carried.get(path) == stamp
                is_early = found.st_ctime_ns < early_ns and still_open.isdisjoint((path, file))
                if is_early and new_part and not (is_carried or is_a_librarys):
                    names = os.path.relpath(path, os.path.dirname(os.path.dirname(new_part)))
                    is_early = not carrying.is_launch_state(names, file, found, early_ns)
                yield Written(
                    path=path,
                    file=file,
                    stamp=stamp,
                    new_part=new_part,
                    is_early=is_early or is_carried,
                    is_a_librarys=is_a_librarys,
                )

    def _carry(self, layer: Layer, carried: list[Written], others: list[Written]) -> None:
        """A new folder goes whole if it can: an unpacked data set may have a million files."""
        mixed, moves = {file.new_part for file in others}, {}
        for file in carried:
            whole = file.new_part or file.path
            inner = file.path[len(whole) :]
            folder = file.file.removesuffix(inner)
            if whole not in mixed and (folder in moves or layer.can_move(folder, whole)):
                moves[folder] = whole
            else:
                moves[file.file] = file.path
        # Whole folders first, as a single file may belong in one.
        for source, path in sorted(moves.items(), key=lambda move: len(move[1])):
            trees.move(source, trees.beneath(self._tree, path))

    def _keep(self, files: list[Written], kept: Path) -> None:
        # A resumed sweep checks its workload again, in a launch of the same name.
        trees.remove(kept)
        for file in files:
            trees.move(file.file, trees.beneath(kept, file.path))
            self._sizes[kept] = self._sizes.get(kept, 0) + file.stamp[0]
        while sum(list(self._sizes.values())[:-1]) > KEPT_BYTES:
            oldest = next(iter(self._sizes))
            trees.remove(oldest)
            del self._sizes[oldest]

    def _learn(self, protected: Protected, has_stepped: bool, changed: set[str]) -> None:
        """A launch shows which of the carried files are no cache after all."""
        self._never_carried |= changed
        # As a script does that insists on making its output folder itself.
        self.deserves_retry = bool(self._untried and protected.failure and not has_stepped)
        if self.deserves_retry:
            self._never_carried |= carrying.blamed(self._untried, protected.failure or "")
            self._untried -= self._never_carried
        elif has_stepped or protected.only_prepares:
            self._untried.clear()

    def close(self) -> None:
        """New downloads go into the user's cache folders, and other caches to the run folder."""
        with suppress(OSError):
            caches.publish(self._tree, self._users_caches)
            trees.prune(self._tree)
            # A resumed sweep may have made them again.
            if self._tree.exists():
                trees.remove(self._written / BEFORE_TRAINING)
                trees.move(self._tree, self._written / BEFORE_TRAINING)
        self._remove_work()

    def _remove_work(self) -> None:
        trees.remove(self._written / _WORK)
        trees.remove(self._spare)
        with suppress(OSError):
            self._written.rmdir()
