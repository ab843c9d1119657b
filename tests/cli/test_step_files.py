"""The file that holds a rank's steps."""

import json
import math

import numpy as np
import pytest

from scalebench import UsageError
from scalebench.records import Step
from scalebench.store.steps import StepReader, step_array
from tests.doubles.saved import write_rank

STEPS = [
    Step("warmup", 1, 8, 2**40, 1e6 + 0.1, 0.1, 0, 0.2, 0.3, 0, 0, 0, 0.1, 0, 2.5),
    Step("free", 2, 7, 0, 1e6 + 0.7, 0, 0, 1 / 3, 0, 0, 0, 0.5, 0, 0, None, True, 0.25, 3),
]


@pytest.fixture
def path(tmp_path):
    write_rank(tmp_path, 0, STEPS)
    return tmp_path / "rank-0.steps"


def as_documented(path):
    with path.open("rb") as file:
        heading = json.loads(file.readline())
        return heading, np.fromfile(file, "<f8").reshape(-1, len(heading["columns"]))


def rewrite(path, heading, rows):
    path.write_bytes(json.dumps(heading).encode() + b"\n" + rows.tobytes())


def test_a_reader_that_looks_after_every_byte_gets_each_step_once(path):
    whole, reader, read = path.read_bytes(), StepReader(path), []
    with path.open("wb", buffering=0) as file:
        for byte in whole:
            file.write(bytes([byte]))
            read.append(reader.new_steps())
            assert reader.is_torn != (len(read[-1]) == 1 or len(read) == whole.index(b"\n") + 1)
    assert np.concatenate(read).tobytes() == step_array(STEPS).tobytes()


def test_columns_and_windows_go_by_their_names(path):
    heading, rows = as_documented(path)
    rows[:, 0] = len(heading["windows"]) - 1 - rows[:, 0]
    columns = ["later" if name == "round" else name for name in heading["columns"]]
    rewrite(path, {"columns": columns[::-1], "windows": heading["windows"][::-1]}, rows[:, ::-1])
    expected = step_array(STEPS)
    expected["round"] = 0
    assert StepReader(path).new_steps().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("column", "value"), [("window", 99), ("window", 0.5), ("window", -1), ("data_s", math.nan)]
)
def test_damage_is_an_error_with_file_and_row(path, column, value):
    heading, rows = as_documented(path)
    rows[1, heading["columns"].index(column)] = value
    rewrite(path, heading, rows)
    with pytest.raises(UsageError, match=r"rank-0\.steps is damaged: row 2"):
        StepReader(path).new_steps()


@pytest.mark.parametrize("heading", [b"\xff\x00junk", b'{"columns": [], "windows": []}'])
def test_a_damaged_heading_is_an_error(path, heading):
    path.write_bytes(heading + b"\n")
    with pytest.raises(UsageError, match=r"rank-0\.steps is damaged"):
        StepReader(path).new_steps()
