"""Sorts logs into launches: the files of one size are its ranks, or its repeats."""

import itertools
import re

from msgspec import Struct
from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.records import Printed, Source
from scalebench.settings.declarations import FilesAre
from scalebench.text import humanize

_RANK_NAME = re.compile(r"(?:workerlog|worker|rank|node|host)[._-]?\d+", re.I)


class Logged(Struct, frozen=True):
    """What one launch printed, or one of its ranks."""

    devices: int
    printed: list[Printed]
    source: Source
    rank: str | None = None

    def with_note(self, note: str) -> "Logged":
        return replace(self, source=replace(self.source, notes=(*self.source.notes, note)))


def as_launches(files: list[Logged], files_are: FilesAre | None) -> list[Logged]:
    """The files are all of one size."""
    if len(files) == 1:
        return files
    kind, why = (files_are, "as given") if files_are else _assumed(files)
    other = "repeats" if kind == "ranks" else "ranks"
    note = (
        f"The {len(files)} files for {humanize.devices(files[0].devices)} were taken as "
        f"{'ranks of one launch' if kind == 'ranks' else 'repeats'}, {why}."
    )
    if not files_are:
        note += f" If they are {other}, add --files-are {other}."
    first = files[0].source
    if kind == "repeats":
        return [file.with_note(note) for file in files]
    if len(formats := {file.source.format for file in files}) > 1:
        raise UsageError(
            f"The files for {files[0].devices} devices are in several formats "
            f"({humanize.series(sorted(formats))}), so they are not ranks of one launch.",
            "Name one launch's files only, or add --files-are repeats.",
        )
    source = replace(
        first,
        files=tuple(name for file in files for name in file.source.files),
        merged=True,
        notes=(*(said for file in files for said in file.source.notes), note),
    )
    return [Logged(files[0].devices, [line for file in files for line in file.printed], source)]


def _assumed(files: list[Logged]) -> tuple[FilesAre, str]:
    if len(files) > files[0].devices:
        return "repeats", "as there are more of them than devices"
    stamps = [[line.at_s for line in file.printed if line.at_s is not None] for file in files]
    if all(stamps):
        spans = sorted((min(each), max(each)) for each in stamps)
        # Ranks that print a single line do so moments apart.
        if all(later[0] <= earlier[1] + 2 for earlier, later in itertools.pairwise(spans)):
            return "ranks", "as their times overlap"
        return "repeats", "as their times do not overlap"
    named = [file.rank or "".join(_RANK_NAME.findall(file.source.files[0])) for file in files]
    if all(named) and len(set(named)) == len(files):
        return "ranks", "as each names another rank"
    if all(file.printed == files[0].printed for file in files):
        return "ranks", "as their figures are the same"
    return "repeats", "as nothing marks them as ranks"
