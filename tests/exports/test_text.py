import csv
import io
import shlex

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

import scalebench
from scalebench import api
from scalebench.report.content.reproduce import reproducing_command
from scalebench.report.screen import plain
from scalebench.results import RequestView
from scalebench.settings.job import Job
from scalebench.settings.request import Request
from scalebench.sweep.requests import make_request
from tests.doubles.runs import launch, report_of
from tests.doubles.saved import MARKUP, comparison, comparison_with_markup, logged, with_markup


def parsed(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)


def texts(tokens):
    inline = (token.children for token in tokens if token.type == "inline")
    return ["".join(part.content for part in parts).replace("\u2060", "") for parts in inline]


def test_markdown_leads_with_the_verdict_and_holds_the_figures(busy_report):
    tokens = parsed(scalebench.to_markdown(busy_report))
    said = texts(tokens)
    assert said[1].startswith("4 devices give") and "Findings, most costly first" in said
    assert any(text.startswith(f"{busy_report.points[1].fps:,.0f} (") for text in said)
    assert [t.content for t in tokens if t.type == "fence"] == [
        "scalebench run resnet50 --gpus 1,4 --batch-size 256 --repeats 2\n",
        "scalebench tune resnet50 --gpus 4 --batch-size 256\n",
    ]


def test_the_verdict_owns_up_to_one_launch_and_to_a_distorting_machine():
    report = report_of(launch(1, {"real": 0.1}), launch(4, {"real": 0.2}), cores=1)
    verdict = texts(parsed(scalebench.to_markdown(report)))[1]
    assert "no interval" in verdict and "may be distorted: see oversubscribed" in verdict


def test_a_comparisons_markdown_has_differences_before_figures():
    said = texts(parsed(scalebench.to_markdown(comparison())))
    assert said[1:3] == [comparison().summary[0], "Gate: regression. That fails the gate."]
    assert said.index("precision (changes the work)") < said.index("Against the baseline")


def test_a_users_text_stays_text_in_markdown(busy_report):
    for result in (with_markup(busy_report), comparison_with_markup()):
        tokens = parsed(scalebench.to_markdown(result))
        kinds = {part.type for token in tokens for part in token.children or ()}
        assert kinds <= {"text", "strong_open", "strong_close"}
        assert {t.tag for t in tokens} & {"h1", "hr"} == set()
        assert all(note in texts(tokens) for note in map(plain, result.notes))
    assert texts(tokens).count(plain(MARKUP)) == 8


@pytest.mark.parametrize("kind", [{"fps": False}, {"table": True}])
def test_an_imports_markdown_leaves_out_what_it_lacks(busy_report, kind):
    markdown = scalebench.to_markdown(logged(busy_report, **kind))
    assert "linearity." in markdown and "None" not in markdown and "n/a" not in markdown


def test_the_csv_of_sizes_has_the_reports_figures_and_no_formula(busy_report):
    text = scalebench.to_csv(with_markup(busy_report))
    one, four, failed = csv.DictReader(io.StringIO(text))
    point = busy_report.points[1]
    assert float(four["fps"]) == pytest.approx(point.fps)
    assert float(four["linearity_low"]) == pytest.approx(point.linearity_interval[0])
    assert float(four["lost_reader"]) == pytest.approx(point.lost["reader"])
    assert one["linearity_low"] == failed["fps"] == ""
    assert one["target"] == f"'={plain(MARKUP)}" and text.count("\n") == 4


class Asked(Exception):
    pass


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("tiny", {}),
        ("tiny", {"gpus": "1,2", "explain": False, "time_budget": 30.5, "compile": True}),
        ("tiny", {"channels_last": False, "broadcast_buffers": False, "plugin": ["a", "b"]}),
        ("my model.py:other", {"options": {"a": "it's $HOME; -x", "b": ""}, "batch_size": "max"}),
        (["my model.py", "--batch", "{batch}", "a b"], {"batch_size": 4}),
        (["-m", "package.train"], {"explain": True}),
    ],
)
def test_the_reproducing_command_asks_for_the_same_run(
    cli, monkeypatch, tmp_path, busy_report, target, settings
):
    def stop(target, out, resume, progress, **given):
        raise Asked(make_request(target, **given))

    (tmp_path / "my model.py").touch()
    monkeypatch.setattr(api, "run", stop)
    request = make_request(target, **settings)
    words = shlex.split(reproducing_command(replace(busy_report, request=RequestView.of(request))))
    with pytest.raises(Asked) as asked:
        cli(*words[1:])
    assert asked.value.args[0] == request
    own = words[: words.index("--")] if request.job.words else words
    assert len({word for word in own if word.startswith("--")}) == len(settings)


def test_logs_are_reproduced_by_their_own_commands(busy_report):
    assert reproducing_command(logged(busy_report)) == (
        "scalebench import '1=my logs/n1.log' '4=my logs/n4.log' --batch-size 256"
    )
    assert reproducing_command(logged(busy_report, table=True)).split()[2] == "all.csv"
    request = RequestView.of(Request(job=Job("command", "go", ("./go", "{gpus}")), explain=False))
    assert reproducing_command(replace(logged(busy_report, command="run"), request=request)) == (
        "scalebench run --from-log -- ./go '{gpus}'"
    )
