import gzip
import re
import tracemalloc

import pytest

import scalebench
from scalebench import UsageError
from tests.doubles.logs import BATCH, FORMATS, final_report, log
from tests.support import finding

NO_BATCH = ("det0", "period")


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_gives_samples_over_time_without_its_warm_up(imported, format):
    # Every other line is slow, so that a mean of rates or of running means would show.
    uneven = log(format, 4, lambda i: 0.4 if (i - 1) // 20 % 2 else 0.8, steps=410)
    one, four = imported({1: log(format), 4: uneven}, warmup=10, scaling="weak").points
    assert four.linearity == pytest.approx(0.5 / 0.6, rel=0.025)
    assert (four.linearity_interval, four.lost) == (None, None)
    if format in NO_BATCH:
        assert (one.fps, one.step_s) == (None, pytest.approx(0.5))
    else:
        assert one.fps == pytest.approx(BATCH / 0.5, rel=0.002)


@pytest.mark.parametrize("format", ["seg", "timm", "mmcv", "dllogger"])
def test_warm_up_is_found_and_counted(imported, format):
    (point,) = imported({1: log(format)}).points
    assert point.warmup_steps in (10, 11) and point.fps == pytest.approx(64, rel=0.002)


def _coloured(text):
    return re.sub(r"(\d+\.\d+)", "\x1b[1;32m\\1\x1b[0m", text)


AS_THEY_COME = {
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "gbk": lambda text: text.replace("[INFO]", "[信息]").encode("gbk"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "progress bars": lambda text: text.replace("\n", "\n 50%|###  | 5/10\r"),
    "colours": _coloured,
    "bold": lambda text: re.sub(r"(batch_cost: \S+)", r"**\1**", text),
    "prefixes": lambda text: text.replace("\n", "\n[rank0]: host-3: "),
    "interleaved ranks": lambda text: "".join(line * 4 for line in text.splitlines(True)),
    "cut off": lambda text: text + text.splitlines()[-1].replace("200/", "210/")[:101],
    "gzip": lambda text: gzip.compress(text.encode()),
    "cut gzip": lambda text: gzip.compress(text.encode())[:-12],
    "a huge line": lambda text: "x" * (3 << 20) + "\n" + text,
    "a false start": lambda text: "\n".join(text.replace(" 12:", " 11:").split("\n")[:6]) + text,
}


@pytest.mark.parametrize("change", AS_THEY_COME.values(), ids=AS_THEY_COME)
def test_logs_are_read_as_they_come(imported, change):
    (point,) = imported({4: change(log("seg", 4))}).points
    assert point.fps == pytest.approx(256) and 170 <= point.steps <= 200


def test_a_last_number_that_may_be_cut_is_left_out(imported):
    report = imported({1: log("period", step_s=12.5) + "Loss at epoch 0 step 210: [1],period: 1"})
    assert report.points[0].steps == 200 and "cut off" in " ".join(report.notes)


def test_memory_does_not_grow_with_the_log(imported):
    packed = gzip.compress(("some other line\n" * 4_000_000 + log("seg")).encode(), 1)
    tracemalloc.start()
    report = imported({1: packed})
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.points[0].fps == pytest.approx(64) and peak_bytes < 16 << 20


def test_several_files_are_ranks_or_repeats_and_the_report_says_which(imported):
    first, later = log("seg", 4), log("seg", 4, 0.52).replace("05-01", "05-02")
    ranks = imported({4: [first, log("seg", 4, data_s=0.2), "nothing here\n"]})
    assert ranks.points[0].launches == 1 and "taken as ranks" in " ".join(ranks.notes)
    assert ranks.points[0].reader_share == pytest.approx(0.4)
    repeats = imported({4: [first, later]})
    assert repeats.points[0].fps_interval and "taken as repeats" in " ".join(repeats.notes)
    assert imported({4: [first, later]}, files_are="ranks").points[0].launches == 1


def test_a_final_report_is_per_card_and_brings_its_accuracy(imported):
    reports = {1: final_report(100), 2: [final_report(90), final_report(90, rank=1)]}
    report = imported(reports, fps_is="total")
    assert (report.points[1].fps, report.points[1].launches) == (pytest.approx(180), 1)
    assert report.points[1].log.accuracy == {"best_acc1": 0.5}
    assert (report.points[1].steps, report.points[1].phases_s) == (None, None)
    assert "twice" in " ".join(report.notes)


def test_a_pattern_reads_anything_else_once_its_scope_is_known(imported):
    logs = {n: "".join(f"it={i} speed {1000 - n:,.1f}\n" for i in range(9)) for n in (1, 8)}
    pattern = r"it=(?<step>\d+) speed (?P<fps>[\d,.]+)"
    with pytest.raises(UsageError, match="--fps-is"):
        imported(logs, pattern=pattern)
    assert imported(logs, pattern=pattern, fps_is="per-device").points[1].fps == pytest.approx(7936)
    halved = imported(logs, pattern=pattern, fps_is="total")
    assert "divided by the device count twice" in finding(halved, "suspect-scope").message


def test_step_times_alone_give_a_linearity_only_if_the_work_in_a_step_is_known(imported):
    per_device = imported({1: log("det0"), 2: log("det0", 2, 0.625)})
    assert per_device.points[1].linearity == pytest.approx(0.8)
    assert "same batch per device" in " ".join(per_device.notes)
    assert imported({1: log("period"), 2: log("period", 2, 0.625)}).points[1].linearity is None
    logs = {1: log("det0"), 2: log("det0", 2, 0.3)}
    faster = imported(logs)
    assert faster.points[1].linearity is None and "--scaling" in " ".join(faster.notes)
    assert imported(logs, scaling="strong").points[1].linearity == pytest.approx(0.5 / 0.6)
    fixed = imported(logs, global_batch_size=60)
    assert [point.fps for point in fixed.points] == pytest.approx([120, 200])
    assert fixed.scaling == "strong"


@pytest.mark.parametrize(
    ("settings", "id", "said"),
    [
        ({"data_s": 0.2}, "reader-bound", "40%"),
        ({"step_s": lambda i: 0.5 + (i > 200)}, "slowdown", "1.50 s, up from 500 ms"),
        ({"step_s": lambda i: 0.5 + 5 * (i % 75 == 74)}, "periodic-stall", "every 75 steps"),
    ],
)
def test_the_findings_that_a_log_supports(imported, settings, id, said):
    (found,) = imported({1: log("seg", steps=400, **settings)}).findings
    assert found.id == id and said in found.message


def test_a_steady_log_has_no_finding_and_its_pauses_are_reported_beside_fps(imported):
    report = imported({1: log("seg").replace(" 12:01:", " 12:06:")})
    assert not report.findings and report.points[0].fps == pytest.approx(64)
    assert report.points[0].log.outside_s == pytest.approx(300, abs=2)


def test_an_import_is_an_ordinary_run(cli, tmp_path):
    (tmp_path / "[red]a.log").write_text(log("seg"))
    (tmp_path / "b.log").write_text(log("seg", 8, 0.625))
    done = cli("import", "1=[red]a.log", "1n8g=b.*", "--out", "run")
    assert done.code == 0 and "410 / (64.0 x 8) = 80.0%" in done.said and "[red]a" in done.said
    assert max(map(len, done.out.splitlines())) <= 80
    point = cli("report", "run", "--json").json["points"][1]
    assert point["phases_s"]["forward"] is None and point["gpu_util_pct"] is None
    assert len(cli("report", "run", "--csv").out.splitlines()) == 1 + 2 * 19
    assert "80.0%" in cli("report", "run", "--markdown").out
    scalebench.to_html(scalebench.load("run"), "page.html")
    assert "<svg" in (tmp_path / "page.html").read_text()
    assert cli("report", "run", "--min-linearity", "0.9").code == 3
    assert cli("import", "1=b.log", "--out", "run").code == 2
    assert cli("run", "--resume", "--out", "run").code == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "Name the files"),
        ("1=other.log", "PaddleSeg"),
        ("1=other.log", "--pattern 'step"),
        ("1=seg.lg", "Did you mean seg.log?"),
        ("8=t.csv", "Name it alone"),
        ("0=seg.log", "no device count"),
        ("seg.log", "8=seg.log"),
        ("1=seg.log --pattern (", "no regular expression"),
        ("1=seg.log --pattern (?P<fsp>1)", "named fsp"),
        ("1=seg.log --pattern (?P<fps>zzz)", "finds no line"),
        ("1=seg.log --warmup 9000", "Lower --warmup"),
        ("1=seg.log -b 2 --global-batch-size 2", "exclude each other"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(cli, tmp_path, arguments, said):
    (tmp_path / "seg.log").write_text(log("seg"))
    (tmp_path / "t.csv").write_text("gpus,fps\n1,10\n")
    (tmp_path / "other.log").write_bytes(bytes(range(256)))
    done = cli("import", *arguments.split())
    assert done.code == 2 and said in done.said and not (tmp_path / "runs").exists()


def test_a_log_that_states_two_batches_is_believed_in_neither(imported):
    text = "Namespace(batch_size=256)\nout of memory\n" + log("torchvision")
    assert imported({1: text}).points[0].fps is None
    assert imported({1: text}, batch_size=BATCH).points[0].fps == pytest.approx(64, rel=0.01)


def test_two_runs_in_a_file_with_no_timestamps_are_not_averaged(imported):
    report = imported({1: log("nlp", step_s=0.25, steps=50) + log("nlp")})
    assert report.points[0].fps == pytest.approx(64) and "starts 2 times" in " ".join(report.notes)


def test_means_that_could_be_of_either_kind_get_both_figures(imported):
    text = re.sub(r"\[2024.*?\] ", "", log("clas-running", step_s=lambda i: 0.2 + 0.2 * (i > 100)))
    assert "FPS is about 105" in " ".join(imported({1: text}).notes)
