"""One node's protection for a whole sweep: each launch gets a layer, which is then sorted out."""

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
from scalebench.protection.mounts import is_within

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
        """`written` is to hold the job's files. Raises UsageError where nothing can protect."""
        self._written, self._places = written.resolve(), job_places
        # A sweep that was killed has left it.
        trees.remove(work := self._written / _WORK)
        work.mkdir(parents=True, mode=0o700)
        self._spare = Path(tempfile.mkdtemp(prefix="scalebench-")).resolve()
        self._carried: dict[str, tuple[int, int]] = {}
        """Each file's size and time, which show whether a later launch has changed it."""
        self._untried: set[str] = set()
        """The carried files and folders with which no launch has reached its first step yet."""
        self._never_carried: set[str] = set()
        self._sizes: dict[Path, int] = {}
        self._library_caches = caches.of_libraries()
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
        first_step_ns, being_written = inside.read_marks(
            Path(protected.layer.environ[inside.MARKS])
        )
        found = {
            os.path.join(real, file.relative_to(upper)): (file, status)
            for real, upper in protected.layer.uppers.items()
            for file, status in trees.files(upper)
        }
        stamps = {path: (status.st_size, status.st_mtime_ns) for path, (_, status) in found.items()}
        unchanged = {path for path, stamp in stamps.items() if self._carried.get(path) == stamp}
        self._learn(protected, first_step_ns is not None, self._carried.keys() - unchanged)

        known: dict[str, str | None] = {}
        written = []
        for path, (file, status) in found.items():
            is_early = protected.only_prepares or status.st_ctime_ns < (first_step_ns or 0)
            is_early = is_early and being_written.isdisjoint((path, str(file)))
            new_part = carrying.new_part(path, known)
            written.append(Written(path, new_part, is_early or path in unchanged))
        reusable = carrying.reusable(written, self._library_caches)

        before, self._carried = self._carried, {}
        for entry in written:
            file, status = found[entry.path]
            is_a_librarys = carrying.is_a_librarys(entry.path, self._library_caches)
            if entry.path in reusable and not self._never_carried & {entry.path, entry.new_part}:
                trees.move(file, target := trees.beneath(self._tree, entry.path))
                self._carried[entry.path] = (status.st_size, target.lstat().st_mtime_ns)
                if entry.new_part and not (is_a_librarys or entry.path in before):
                    self._untried.add(entry.new_part)
            elif not is_a_librarys:
                trees.move(file, trees.beneath(kept, entry.path))
                self._sizes[kept] = self._sizes.get(kept, 0) + status.st_size
        while len(self._sizes) > 1 and sum(list(self._sizes.values())[:-1]) > KEPT_BYTES:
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
            for file, _ in trees.files(self._tree):
                path = "/" + str(file.relative_to(self._tree))
                if is_within(path, caches.general(), *self._library_caches):
                    trees.move(file, trees.beneath(self.choice.store / "downloads", path))
                elif not carrying.is_a_librarys(path, ()):
                    trees.move(file, trees.beneath(self._written / BEFORE_TRAINING, path))
        with suppress(OSError):
            folders = [caches.general(), *self._library_caches]
            caches.publish(self.choice.store / "downloads", folders)
        self._remove_work()

    def _remove_work(self) -> None:
        trees.remove(self._written / _WORK)
        trees.remove(self._spare)
        with suppress(OSError):
            self._written.rmdir()
