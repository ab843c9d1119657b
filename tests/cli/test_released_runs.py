"""A run recorded by the first release, beside the report which that release gave for it."""

import json

import pytest

from tests.support import ROOT

RUN = ROOT / "tests" / "fixtures" / "format-1"
# Wording may improve; figures and keys may not change.
PROSE = ("message", "action", "notes")


def assert_holds(old, new, where=""):
    if isinstance(old, dict):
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


def test_every_command_that_reads_runs_takes_it(cli):
    assert cli("report", RUN, "--ranks", "--markdown").code == 0
    assert cli("compare", RUN, RUN, "--json").json["sizes"][1]["runs"][1]["ratio"] == 1
    assert cli("predict", RUN, "--gpus", "4", "--json").json["points"][0]["predicted"]
