"""Runs recorded by the first release, each beside the report which that release gave for it."""

import json
import re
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


def test_its_figures_reach_compare_and_predict(cli):
    assert cli("compare", RUN, RUN, "--json").json["sizes"][1]["runs"][1]["ratio"] == 1
    assert cli("predict", RUN, "--gpus", "4", "--json").json["points"][0]["predicted"]


MEASURED = {"format-1", "fixed-batch", "script"}
SWEEPS = {*MEASURED, "command", "table"}
EVERY_KIND = {*SWEEPS, "comm", "verify", "reader"}
# Each way to read a run, and the kinds that have what it shows.
READERS = {
    "report RUN --ranks": EVERY_KIND,
    "report RUN --markdown --html page.html": {*SWEEPS, "reader"},
    "report RUN --csv --all-windows": EVERY_KIND - {"table", "comm"},
    "report RUN --csv-sizes --tensorboard curves": SWEEPS,
    "report RUN --trace trace.json": MEASURED,
    "report RUN --min-linearity 0.01": SWEEPS,
    "compare RUN RUN --price 2 --same-work": SWEEPS,
    "predict RUN --price 2": SWEEPS,
}


@pytest.mark.parametrize("name", sorted(EVERY_KIND))
@pytest.mark.parametrize("command", READERS)
def test_each_kind_opens_in_each_command_or_is_refused_with_a_reason(cli, name, command):
    run = RUN if name == RUN.name else KINDS / name
    done = cli(*(run if word == "RUN" else word for word in command.split()))
    if name in READERS[command]:
        # A gate may be inconclusive on so short a run.
        assert done.code in (0, 4) and done.said and "Error" not in done.err
    else:
        assert done.code == 2 and re.search("sweep|holds no|has no training steps", done.said)
