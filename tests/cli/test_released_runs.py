"""Runs recorded by the first release, each beside the report which that release gave for it."""

import json
import shutil
import typing

import pytest

from scalebench.records import LogRecord, NodeRecord, RankRecord
from tests.support import ROOT

RUN = ROOT / "tests" / "fixtures" / "format-1"
KINDS = ROOT / "tests" / "fixtures" / "format-1-kinds"
# Wording may improve; figures and keys may not change.
PROSE = ("message", "action", "notes")


def assert_holds(old, new, where=""):
    if isinstance(old, dict):
        if "findings" in old:
            # That release had no such finding.
            new["findings"] = [each for each in new["findings"] if each["id"] != "unexplained"]
        for key in old:
            assert key in new, f"{where}.{key} is gone"
            if key not in PROSE:
                assert_holds(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), where


def test_it_opens_whole(cli):
    assert_holds(
        json.loads(RUN.with_suffix(".json").read_text()), cli("report", RUN, "--json").json
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("fixed-batch", "file"),
        ("script", "script"),
        ("command", "command"),
        ("table", "logs"),
        ("comm", "collectives"),
        ("verify", "built-in"),
        ("reader", "file"),
    ],
)
def test_every_kind_of_run_opens_whole_and_stays_unchanged(cli, tmp_path, name, kind):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    shutil.copytree(KINDS / name, tmp_path / name)
    before = files()
    report = cli("report", name, "--json").json
    assert_holds(json.loads((KINDS / f"{name}.json").read_text()), report)
    assert (report["status"], report["request"]["kind"]) == ("ok", kind)
    assert cli("report", name).code == 0 and files() == before


def test_the_released_records_keep_their_tags():
    released = """step hardware started built expect alive note reading listed exchanged finished
        raised asked pass fetched contents weights compared hostsample gpusample neighbours printed
        source"""
    kinds = typing.get_args(RankRecord | NodeRecord | LogRecord)
    assert set(released.split()) <= {kind.__struct_config__.tag for kind in kinds}


def test_every_command_that_reads_runs_takes_it(cli):
    assert cli("report", RUN, "--ranks", "--markdown").code == 0
    assert cli("compare", RUN, RUN, "--json").json["sizes"][1]["runs"][1]["ratio"] == 1
    assert cli("predict", RUN, "--gpus", "4", "--json").json["points"][0]["predicted"]
