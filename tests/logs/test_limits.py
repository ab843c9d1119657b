"""Input that is too large, too deep or oddly named gets a result or an error that says why."""

import os

import pytest

import scalebench
from scalebench import UsageError
from scalebench.analysis.advice import Advice
from scalebench.analysis.remedies import for_error
from scalebench.cli.config import read_config
from scalebench.logs import log_reader
from scalebench.records import Raised
from scalebench.settings.job import Job
from scalebench.settings.request import Request
from scalebench.store import layout
from tests.doubles.logs import log, nccl_test

pytestmark = pytest.mark.quick


def rows(header, row, count):
    return "\n".join([header, *map(row, range(1, count + 1))]).strip()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (rows("step,throughput", "{},700.5".format, 6000), "no column of device counts"),
        (rows("", "{},0.5,7".format, 99), "no header"),
        (rows("", "c{},d,e".format, 99), "no number"),
        (rows("gpus,total fps", "{0},{0}00".format, 5001), "may have 5,000"),
        ("gpus" + ",fps" * 1000 + "\n1" + ",5" * 1000, "may have 1,000"),
        ("gpus,fps\n" * 300_000, "over 2 MiB"),
    ],
    ids=range(6),
)
def test_a_table_is_refused_for_the_true_reason(tmp_path, text, said):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UsageError, match=said):
        scalebench.import_files(tmp_path / "t.csv", out=tmp_path / "run")


def test_step_lines_past_the_limit_are_not_dropped(imported, monkeypatch):
    monkeypatch.setattr(log_reader, "MAX_STEP_LINES", 15)
    for format in ("seg", "lightning"):
        with pytest.raises(UsageError, match="over 15 lines"):
            imported({1: log(format)})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("set: " + "[" * 5000, "nested too deeply"),
        ("- " * 5000 + "a", "nested too deeply"),
        ("# comment\n" * 7000, "over 64 KiB"),
    ],
    ids=range(3),
)
def test_a_config_past_a_limit(tmp_path, text, said):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UsageError, match=said):
        read_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("name", [layout.HEADER, layout.LOGGED])
def test_deeply_nested_json_in_a_run_is_damage(imported, tmp_path, name):
    folder = imported({1: log("seg")}).folder
    next(tmp_path.rglob(name)).write_text('{"x":' + "[" * 200_000 + "]" * 200_000 + "}\n")
    with pytest.raises(UsageError, match="damaged"):
        scalebench.load(folder)


@pytest.mark.parametrize(
    ("word", "text", "code"),
    [
        ("1={}.log", log("seg"), 0),
        ("1={}.log", "nothing\n", 2),
        ("{}.csv", "gpus,total fps\n1,10\n2,\n4,30\n", 0),
        ("{}.log", nccl_test(), 0),
    ],
    ids=range(4),
)
def test_names_that_are_not_utf8(cli, tmp_path, word, text, code):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / word.format(name).removeprefix("1=")).write_text(text)
    assert cli("import", word.format(name), "--json", "--out", name).code == code


@pytest.mark.parametrize("kind", ["file", "script"])
@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("unable to write to file </torch_1_2_0>: No space left on device (28)", "is full"),
        ("unable to allocate shared memory(shm) for file </torch_1>: No space left", "is full"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error.", "may be full"),
    ],
)
def test_a_full_dev_shm_is_named(kind, message, said):
    error = Raised(kind="exception", message=message, remedy="", at_s=0, where=None)
    assert f"/dev/shm {said}" in for_error(error, Advice(Request(job=Job(kind, "x.py"))))
