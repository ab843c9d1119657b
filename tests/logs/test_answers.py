"""More real and made-up inputs that lie outside the project, with their known answers."""

import pytest

import scalebench
from tests.support import ROOT

SHARED = ROOT.parent / "shared"
pytestmark = [
    pytest.mark.quick,
    pytest.mark.skipif(not (SHARED / "logs").is_dir(), reason="those inputs are not at hand"),
]


@pytest.fixture
def read(tmp_path):
    def run(source, **settings):
        count, _, name = source.rpartition("=")
        folder = SHARED / ("logs" if "/" in name else "cases/inputs")
        word = f"{count}={folder / name}".removeprefix("=")
        return scalebench.import_files(word, out=tmp_path / "run", **settings)

    return run


@pytest.mark.parametrize(
    ("source", "batch", "fps", "said"),
    [
        ("8=torchtitan/*", None, 732, ""),
        ("16=deepspeed/*", None, 171.7, ""),
        ("16=deepspeed/*", 8, 171.7, ""),
        ("8=detectron2/*", None, 52.8, ""),
        ("2=nanogpt/gpt2*", None, 158.8, "evaluation"),
        ("8=nanogpt/modded*", 64, 3606, ""),
        ("1=ultralytics/*", None, 20.8, ""),
        ("8=tqdm/hf*", None, 160, ""),
        ("32=tqdm/lightning*", 1, 1.728 * 32, "thin evidence"),
        ("16=fairseq/*", None, 57.1, ""),
        ("8=mllog/*", None, 23670, ""),
        ("2=horovod/tf_cnn*", None, 308.3, ""),
        ("horovod/synthetic*", None, 1107.6, ""),
        ("1=keras/*", 128, 3565, ""),
        ("libai/*", None, 4.02, ""),
        ("1=tensorboard/*", 4, 4.01, ""),
        ("nemo/*n16.log", None, 21.04, ""),
        ("nemo/*n32.log", None, 41.44, ""),
        ("nemo/*n64.log", None, 79.66, ""),
        # Its losses after step 66,000 of 100,000 add up to train_loss, so it was resumed there.
        ("1=hf-trainer/*", None, 41.066 * 0.34, "reports 41.066"),
        ("8=dllogger_mean_of_rates.log", None, 6827, "timestamps"),
        ("8=mmengine_last_ten.log", None, 53.3, "timestamps"),
        ("8=megatron_two_runs.log", None, 256, "on 16 devices (465 FPS)"),
        ("16=megatron_two_runs.log", None, 465.5, "on 8 devices (256 FPS)"),
        ("1=paddledetection_gaps.log", None, 16, "lines are missing"),
    ],
)
def test_logs(read, source, batch, fps, said):
    report = read(source, batch_size=batch)
    assert report.points[0].fps == pytest.approx(fps, rel=0.01)
    assert said in " ".join(report.notes) and "disagree" not in " ".join(report.notes)


@pytest.mark.parametrize("name", ["plus_minus.csv", "cards.csv", "sheet.xlsx"])
def test_tables(read, name):
    assert [point.fps for point in read(name).points] == pytest.approx([710, 2790, 5396])


def test_stacked_tables(read):
    linearities = [run.points[-1].linearity for run in read("stacked.csv").runs]
    assert linearities == pytest.approx([0.9, 0.8])


@pytest.mark.parametrize(
    ("source", "collective", "busbw"),
    [("sendrecv_perf.log", "sendrecv", 199.26), ("nccl-tests/scatter*", "scatter", 80.59)],
)
def test_nccl_tests(read, source, collective, busbw):
    row = read(source).rows[-1]
    assert (row.collective, row.busbw_gb_s) == (collective, pytest.approx(busbw, abs=0.01))
