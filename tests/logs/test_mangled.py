"""Whatever is done to an input, it gives a result that can be shown, or a clear error."""

import io
import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

import scalebench
from scalebench.report import terminal
from scalebench.report.content import document_of
from scalebench.report.screen import Screen
from scalebench.results import Report
from tests.doubles.logs import FORMATS, MORE_FORMATS, final_report, log, nccl_test, trainer_state

pytestmark = pytest.mark.filterwarnings("error")

LOGS = [log(format, 2, steps=80) for format in FORMATS | MORE_FORMATS]
LOGS += [final_report(90.5), nccl_test(ranks=2), trainer_state(resumed_at=30)]
TABLES = [
    "Title\nmodel;gpus;batch;total fps\na;1;8;800,5\na;8;8;6.000\nb;1n2g;4;12\n",
    "GPUs,1,2,8\nstep time (ms),100,110,120.5\n",
    "A\ngpus,total fps\n1x A100,10 \u00b1 1\n2x A100,19\n\nB\ngpus,total fps\n1,20\n2,30\n",
]
ODD = ["0", "-1", "1e999", "1e-30", "nan", "9" * 40, "1", "", ",", ".", '"', "\n", "\x00", "\u0663"]


@st.composite
def mangled(draw, texts):
    parts = re.split(r"([\d.]+|\n)", draw(st.sampled_from(texts)))
    places = st.integers(0, len(parts) - 1)
    for _ in range(draw(st.integers(1, 8))):
        start, length = draw(places), draw(st.sampled_from([1, 1, 1, 5, 40, 400]))
        other = draw(places)
        new = draw(st.sampled_from(ODD) | st.text(max_size=3) | st.just(None))
        parts[start : start + length] = parts[other : other + length] if new is None else [new]
    data = "".join(parts).encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16"])))
    return draw(st.sampled_from([b"", b"", b"", b"\x1f\x8b", b"\xff"])) + data


def check(data, argument):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(data)
        try:
            result = scalebench.import_files(argument.format(folder).split(), out=f"{folder}/run")
        except scalebench.UsageError as error:
            assert error.message and error.remedy and not Path(folder, "run").exists()
            return
    json.dumps(result.to_dict(), allow_nan=False)
    if isinstance(result, Report):
        screen = Screen(console=Console(file=io.StringIO()))
        terminal.draw(screen, document_of(result, sparklines=True))
        assert all(point.is_measured and (point.fps or 1) > 0 for point in result.points)


@settings(max_examples=250)
@given(mangled(LOGS) | st.binary(max_size=60))
def test_a_mangled_log(data):
    check(data, "2={0}/in")


@settings(max_examples=200)
@given(mangled(TABLES) | st.binary(max_size=40))
def test_a_mangled_table(data):
    check(data, "{0}/in")
