"""Whatever goes wrong, the user gets a cause and a remedy, and their text stays text."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import scalebench
from scalebench import UsageError, api
from scalebench.api import exports
from scalebench.cli.output import show
from tests.doubles.runs import built, launch, report_of, run_of
from tests.support import ROOT

RUN = ROOT / "tests" / "fixtures" / "format-1"
LONG = "x" * 300


def test_a_full_disk_behind_the_output():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "scalebench", "report", RUN, "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.count("No space left") == 1
    assert done.stderr.startswith("Error: Cannot write the output")


@pytest.mark.quick
@pytest.mark.parametrize(
    "words",
    [
        ["report", LONG],
        ["report", RUN, "--trace", LONG],
        ["compare", RUN, LONG],
        ["import", LONG],
        ["run", f"{LONG}.py"],
        ["run", "tiny", "--out", LONG],
        ["run", "--resume", LONG],
        ["run", "tiny", "--data", "~nobody-at-all"],
        ["predict", "~nobody-at-all"],
    ],
)
def test_a_name_that_cannot_be_used_is_a_mistake(cli, words):
    done = cli(*words, "--json")
    assert done.code == 2 and done.json["error"]["remedy"]


@pytest.mark.quick
def test_a_run_whose_launches_cannot_be_read_is_not_called_interrupted(cli, tmp_path):
    shutil.copytree(RUN, tmp_path / "run", ignore=shutil.ignore_patterns("trials"))
    # Unlike a lack of rights, a loop stops root too.
    (tmp_path / "run" / "trials").symlink_to("trials")
    done = cli("report", "run")
    assert done.code == 2 and "Cannot use run/trials" in done.said


@pytest.mark.quick
def test_a_tilde_that_names_no_user_is_part_of_the_name(cli, tmp_path):
    assert cli("report", RUN, "--trace", "~trace.json").code == 0
    assert (tmp_path / "~trace.json").stat().st_size


@pytest.mark.quick
def test_a_fault_of_our_own_keeps_the_json(cli, monkeypatch, capsys):
    monkeypatch.setattr(api, "load", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as fault:
        cli("report", RUN, "--json")
    sys.excepthook(fault.type, fault.value, fault.tb)
    out, err = capsys.readouterr()
    assert "ZeroDivisionError" in json.loads(out)["error"]["message"] and "Traceback" not in err


def test_a_loss_too_large_to_draw_leaves_a_gap(tmp_path):
    def timing(rank, step):
        return {"forward": 0.1, "loss": [1.0, 1.7e308, -1e308][step % 3]}

    launches = [launch(1, {"real": timing}), launch(2, {"real": timing})]
    exports.write_page(report_of(*launches), run_of(*launches), tmp_path / "~report.html")
    assert 'aria-label="Loss"' in (tmp_path / "~report.html").read_text()


@pytest.mark.quick
def test_escape_codes_in_a_unit_stay_text(capsys):
    data = launch(1, {"real": 0.1}, built=built(unit="\x1b]0;title\x07\x1b[2Jwords"))
    data.ranks[0].steps["units"] = 100
    report = report_of(data)
    show(report, as_json=False)
    texts = [capsys.readouterr().out, scalebench.to_markdown(report), scalebench.to_csv(report)]
    assert "2Jwords" in texts[0] and not any("\x1b" in text or "\x07" in text for text in texts)


@pytest.mark.quick
def test_the_api_takes_numpy_numbers_and_words_the_systems_errors():
    prediction = scalebench.predict(
        RUN, gpus=np.array([4, 8]), batch_size=np.int64(16), min_linearity=np.float32(0.7)
    )
    assert [point.devices for point in prediction.points] == [4, 8]
    assert prediction.min_linearity == 0.7
    with pytest.raises(UsageError, match="name too long"):
        scalebench.load(LONG)


def test_an_agent_that_is_in_use_or_closed_says_so(agent, sweep, tmp_path):
    with pytest.raises(UsageError, match="in use by another call"):
        sweep("tiny", progress=lambda event: scalebench.models(agent))
    with scalebench.Agent() as closed:
        pass
    with pytest.raises(UsageError, match="is closed"):
        sweep("tiny", agent=closed, out=tmp_path / "never")
    assert not (tmp_path / "never").exists()
