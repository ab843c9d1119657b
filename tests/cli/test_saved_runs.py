import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebench
from scalebench import UsageError

RECORDS = "trials/n2-r0-a0/rank-1.jsonl"


@pytest.fixture(scope="module")
def saved(agent, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved") / "run"
    scalebench.run(
        "tiny", gpus="1,2", device="cpu", steps=3, warmup=2, repeats=1, out=out, agent=agent
    )
    return out


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run")


def test_a_torn_last_line_is_dropped_with_a_note(cli, run):
    with (run / RECORDS).open("a") as file:
        file.write('{"type":"st')
    done = cli("report", "run")
    assert done.code == 0 and "torn last line" in done.said and "FPS step by step" in done.out


def test_other_damage_is_an_error_with_file_and_line(cli, run):
    lines = (run / RECORDS).read_bytes().splitlines(keepends=True)
    (run / RECORDS).write_bytes(b"".join([*lines[:3], b"\xff\x00junk\n", *lines[4:]]))
    done = cli("report", "run")
    assert done.code == 2 and "rank-1.jsonl, line 4" in done.said


def test_a_lost_step_is_no_success(run):
    steps = (run / RECORDS).with_suffix(".steps")
    whole = steps.read_bytes()
    steps.write_bytes(whole[:-1])
    assert scalebench.load(run).status == "partial"
    steps.write_bytes(whole[: whole.index(b"\n") + 500])
    assert scalebench.load(run).points[1].status == "failed"


def test_a_newer_format_asks_for_an_upgrade(cli, run):
    (run / "run.json").write_text(json.dumps({"format": 99, "anything": "else"}))
    done = cli("report", "run")
    assert done.code == 2 and "format 99" in done.said and "Upgrade" in done.said


def test_what_is_no_run_is_said_to_be_none(cli, run):
    for name in ("nowhere", ".", "run/run.json"):
        done = cli("report", name)
        assert done.code == 2 and "is not a run" in done.said


def test_a_run_is_never_overwritten(cli, run):
    done = cli("run", "tiny", "--out", "run")
    assert done.code == 2 and "already holds a run" in done.said
    assert scalebench.load(run).status == "ok"


@given(st.integers(0, 10**6))
def test_any_damage_gives_a_report_or_a_clear_error(saved, seed):
    files = sorted(path for path in saved.rglob("*.json*"))
    path = files[seed % len(files)]
    whole = path.read_bytes()
    at = seed * 7919 % len(whole)
    path.write_bytes([whole[:at], whole[:at] + b"0" + whole[at + 1 :], b""][seed % 3])
    try:
        assert scalebench.load(saved).status in ("ok", "partial", "failed")
    except UsageError as error:
        assert str(saved) in error.message
    finally:
        path.write_bytes(whole)
