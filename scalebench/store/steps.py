"""A rank's steps: one line of JSON that names the columns, then a row of float64 for each step.

As text, steps would take most of the time that a report needs, and slow down the step itself.
"""

import math
import struct
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import astuple, fields

from scalebench.errors import UsageError
from scalebench.records import PHASES, WINDOWS, Record, Step
from scalebench.store import layout
from scalebench.store.files import Appender, WriteError, damaged

_COLUMNS = Step.__struct_fields__
_NUMBERS = [name for name in _COLUMNS if name != "window"]
STEP_DTYPE = np.dtype([(name, "f8") for name in (*_NUMBERS, "wall_s")] + [("window", "i8")])

_REQUIRED = [field.name for field in fields(Step) if field.required]
_DEFAULTS = {field.name: field.default for field in fields(Step)}
_WINDOW, _LOSS = _COLUMNS.index("window"), _COLUMNS.index("loss")
_WINDOW_NUMBERS = {name: number for number, name in enumerate(WINDOWS)}
_pack = struct.Struct(f"<{len(_COLUMNS)}d").pack


class _Heading(msgspec.Struct):
    columns: tuple[str, ...]
    windows: tuple[str, ...]
    """The `window` column holds an index into these."""


class RankAppender(Appender):
    """Writes a rank's steps to their own file, each as it ends, and its other records as usual."""

    def __init__(self, folder: Path, rank: int) -> None:
        super().__init__(layout.rank_records(folder, rank))
        self._steps_path = layout.rank_steps(folder, rank)
        try:
            self._steps = self._steps_path.open("ab", buffering=0)
        except OSError as error:
            raise WriteError.at(self._steps_path, error) from error
        self._heading = msgspec.json.encode(_Heading(_COLUMNS, WINDOWS)) + b"\n"

    def write(self, record: Record) -> None:
        if type(record) is not Step:
            super().write(record)
            return
        row = list(astuple(record))
        row[_WINDOW] = _WINDOW_NUMBERS[record.window]
        if record.loss is None:
            row[_LOSS] = math.nan
        self._append(_pack(*row))

    def write_steps(self, steps: np.ndarray) -> None:
        if len(steps):
            self._append(np.array([steps[name] for name in _COLUMNS], "<f8").T.tobytes())

    def _append(self, data: bytes) -> None:
        if self._heading:
            data, self._heading = self._heading + data, b""
        try:
            while data:
                data = data[self._steps.write(data) :]
        except OSError as error:
            raise WriteError.at(self._steps_path, error) from error

    def close(self) -> None:
        super().close()
        self._steps.close()


class StepReader:
    """Reads the steps that a rank has written since the last look."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._heading: _Heading | None = None
        self._offset = self._rows = 0
        self.is_torn = False
        """Whether the file ended within a row."""

    def new_steps(self) -> np.ndarray:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                if self._heading is None:
                    self._read_heading(file.readline())
                data = file.read()
        except FileNotFoundError:
            data = b""
        except OSError as error:
            message = f"Cannot read {self._path}: {error.strerror}."
            raise UsageError(message, "Check its rights.") from error
        if self._heading is None:
            return np.empty(0, STEP_DTYPE)
        width = len(self._heading.columns)
        count, rest = divmod(len(data), 8 * width)
        self.is_torn = rest > 0
        rows = np.frombuffer(data, "<f8", count * width).reshape(count, width)
        steps = self._convert(rows, self._heading) if count else np.empty(0, STEP_DTYPE)
        self._offset += rows.nbytes
        self._rows += count
        return steps

    def _read_heading(self, line: bytes) -> None:
        if not line.endswith(b"\n"):
            self.is_torn = bool(line)
            return
        try:
            self._heading = msgspec.json.decode(line, type=_Heading)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise damaged(self._path, error) from error
        if missing := [name for name in _REQUIRED if name not in self._heading.columns]:
            raise damaged(self._path, f"it lacks the column {missing[0]}")
        self._offset = len(line)

    def _convert(self, rows: np.ndarray, heading: _Heading) -> np.ndarray:
        """Columns that this release does not know are passed over."""
        columns = dict(zip(heading.columns, rows.T, strict=True))
        steps = np.empty(len(rows), STEP_DTYPE)
        for name in _NUMBERS:
            steps[name] = columns[name] if name in columns else _DEFAULTS[name]
        # -1 stands for a window that this release does not know, and for a number that is none.
        known = np.array([_WINDOW_NUMBERS.get(name, -1) for name in heading.windows] + [-1])
        with np.errstate(invalid="ignore", over="ignore"):
            steps["wall_s"] = _wall_s(steps)
            index = columns["window"].astype(int).clip(-1, len(heading.windows))
            steps["window"] = known[index]
            is_step = (index == columns["window"]) & np.isfinite(steps["wall_s"] + steps["end_s"])
        is_step &= steps["window"] >= 0
        if not is_step.all():
            raise damaged(self._path, f"row {self._rows + is_step.argmin() + 1} is not a step")
        return steps


def as_count(value: float) -> float | None:
    """For writing out. Ranks that train on the same samples each hold a fraction of them."""
    if math.isnan(value):
        return None
    return int(value) if value == int(value) else float(value)


def _wall_s(steps: np.ndarray) -> np.ndarray:
    return np.sum([steps[f"{phase}_s"] for phase in PHASES], axis=0)


def step_array(steps: list[Step]) -> np.ndarray:
    array = np.empty(len(steps), STEP_DTYPE)
    for name in _NUMBERS:
        array[name] = list(map(attrgetter(name), steps))
    array["window"] = [_WINDOW_NUMBERS[step.window] for step in steps]
    array["wall_s"] = _wall_s(array)
    return array


def stacked(by_rank: list[np.ndarray]) -> np.ndarray:
    """The steps that every rank has, indexed by rank and then by step."""
    common = min(map(len, by_rank))
    # As plain bytes, since numpy would copy records one field at a time.
    whole_rows = np.dtype((np.void, STEP_DTYPE.itemsize))
    return np.stack([steps[:common].view(whole_rows) for steps in by_rank]).view(STEP_DTYPE)
