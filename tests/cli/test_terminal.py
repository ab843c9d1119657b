import io
from pathlib import Path

import pytest
from rich.console import Console

from scalebench.cli.output import show
from scalebench.report import terminal
from scalebench.report.content import document_of
from scalebench.report.screen import Screen
from tests.doubles.runs import ladder, launch, report_of
from tests.doubles.saved import comparison


def drawn(report, width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    document = document_of(report, sparklines=True, most_ranks=32)
    terminal.draw(Screen(console=Console(file=file, width=width)), document)
    file.seek(0)
    return file.read()


def sweep(scale=1.0, **request):
    slow = {"free": lambda rank, step: scale * (0.125 if rank == 5 else 0.1)}
    cards = {"card": "NVIDIA H100 80GB HBM3", "uuids": [f"{n:036}" for n in range(8)]}
    return report_of(
        *(
            launch(n, windows, batch=256, repeat=repeat, **cards)
            for repeat in range(3)
            for s in [scale * (1 + repeat / 200)]
            for n, windows in (
                (1, ladder(0.1 * s)),
                (8, ladder(0.2 * s, 0.14 * s, 0.125 * s) | slow),
            )
        ),
        **request,
    )


@pytest.mark.parametrize("scale", [0.01, 1, 5000])
@pytest.mark.parametrize(("width", "encoding"), [(80, "utf-8"), (80, "ascii"), (120, "utf-8")])
def test_the_report_fits(scale, width, encoding):
    assert max(map(len, drawn(sweep(scale), width, encoding).splitlines())) <= width


def test_the_report_shows_its_arithmetic_and_its_verdict():
    text = " ".join(drawn(sweep()).split())
    assert "Linearity at 8 = 10,189 / (2,547 x 8) = 50.0%" in text
    assert "Of 50 points lost: reader 30, waiting for rank 5: 13, communication 8" in text
    assert "With the reader fixed: about 14,556 samples/s. Use --workers" in text
    assert "n/a" in text and "Saved in run" in text


def test_a_users_text_stays_text():
    text = drawn(sweep(target="/x/[bold]:smile:\x1b[2J\u202e.py"))
    assert text.startswith("[bold]:smile:\\x1b[2J\\u202e.py")


def test_a_reader_far_above_the_demand_is_not_said_to_have_little_to_spare(cli):
    said = cli("report", Path(__file__).parents[1] / "fixtures/format-1-kinds/reader").said
    assert "542% of that" in said and "little to spare" not in said


def test_a_table_too_wide_for_the_terminal_continues_in_a_second(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    show(comparison(), as_json=False)
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80 and text.count("Devices") == 2
    assert "0.870 (0.850 to 0.890)" in text and "communication costs 12.0 more points" in text


@pytest.mark.parametrize(
    ("command", "verdict", "evidence", "next_step"),
    [
        ("report script", "36.2% linearity", "Scaling", "scalebench tune"),
        ("report table", "95.0% linearity", "Scaling", "scalebench predict"),
        ("report reader", "reaches 66,380 samples/s", "Prefetch", "num_workers=0"),
        ("report verify", "No check found a fault", "pass samples", "scalebench run"),
        ("compare script fixed-batch", "unlike work", "What differs", "measure again"),
        ("predict table --gpus 8", "for 8 devices: 741 FPS", "Range", "--emulate"),
    ],
)
def test_output_gives_the_verdict_then_the_evidence_then_the_next_step(
    cli, monkeypatch, command, verdict, evidence, next_step
):
    monkeypatch.chdir(Path(__file__).parents[1] / "fixtures/format-1-kinds")
    before, _, last = cli(*command.split()).said.partition("Next step")
    assert before.index(verdict) < before.index(evidence) and next_step in last


def test_a_few_bytes_of_gradients_do_not_show_a_link_to_be_slow(cli):
    said = cli("report", Path(__file__).parents[1] / "fixtures/format-1-kinds/fixed-batch").said
    assert "too light for the link's latency" in said and "link is slow" not in said
