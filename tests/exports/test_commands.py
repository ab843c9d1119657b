import dataclasses
import json
import shutil
import signal

import pytest
from msgspec.structs import replace

import scalebench
from scalebench import api
from scalebench.api import exports
from scalebench.cli.output import Interrupted
from scalebench.progress import Opened
from scalebench.report import trace
from scalebench.report.page import render
from tests.doubles.runs import launch, run_of
from tests.doubles.saved import save

PAGE = '<!doctype html><html lang="en"><head><title>{} - scalebench</title>'


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """These tests are about where a page goes; test_page.py looks at what is on it."""

    def page(document):
        return PAGE.format("partial" if "is partial" in document.verdict.details else "ok")

    monkeypatch.setattr(render, "to_page", page)


def test_files_and_text_can_be_asked_for_together(cli, tmp_path, busy_folder):
    done = cli("report", busy_folder, "--html", "new/[b].html", "--trace", "t.json", "--markdown")
    assert done.code == 0 and done.out == scalebench.to_markdown(scalebench.load(busy_folder))
    assert "Wrote new/[b].html" in done.err
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["[b].html"]
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert cli("report", busy_folder, "--html", "a.html", "--json").json["status"] == "ok"


def test_csv_is_steps_and_csv_sizes_is_sizes(cli, busy_folder):
    assert len(cli("report", busy_folder, "--csv").out.splitlines()) == 1 + 5 * 2 * 24
    assert len(cli("report", busy_folder, "--csv-sizes").out.splitlines()) == 1 + 2
    done = cli("report", busy_folder, "--csv-sizes", "--markdown")
    assert done.code == 2 and "exclude each other" in done.said


@pytest.mark.parametrize("flag", ["--html", "--trace", "--tensorboard"])
def test_a_place_that_cannot_be_written_is_an_error_with_a_remedy(cli, tmp_path, busy_folder, flag):
    (tmp_path / "file").touch()
    done = cli("report", busy_folder, flag, "file/out")
    assert done.code == 2 and "Cannot write" in done.said and "Name another place" in done.said


def test_a_write_that_fails_leaves_the_earlier_file(tmp_path, busy, monkeypatch):
    def chunks(*_):
        yield b"half"
        raise OSError(28, "No space left on device")

    exports.write_trace(busy, tmp_path / "t.json")
    earlier = (tmp_path / "t.json").read_text()
    monkeypatch.setattr(trace, "trace_chunks", chunks)
    with pytest.raises(scalebench.UsageError, match="No space left"):
        exports.write_trace(busy, tmp_path / "t.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == [earlier]


@pytest.mark.parametrize("flag", ["--html", "--trace"])
def test_an_export_replaces_only_an_earlier_export(cli, tmp_path, busy_folder, flag):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run = shutil.copytree(busy_folder, tmp_path / "run")
    (tmp_path / "empty").touch()
    assert cli("report", "run", flag, "empty").code == 0
    (tmp_path / "empty").chmod(0o600)
    assert cli("report", "run", flag, "empty").code == 0
    assert (tmp_path / "empty").stat().st_mode & 0o777 == 0o600

    shutil.copy("empty", "kept")
    (tmp_path / "kept").chmod(0o444)
    (tmp_path / "index.html").write_text('<!doctype html><html lang="en"><head><title>Mine</title>')
    (tmp_path / "link").symlink_to("index.html")
    before = files()
    refused = {
        "run/run.json": "belongs to the run",
        "run/cut.json": "belongs to the run",
        "run/trials/n1-r0-a0/rank-9.jsonl": "belongs to the run",
        "index.html": "that scalebench wrote",
        "link": "that scalebench wrote",
        "kept": "read-only",
    }
    for name, said in refused.items():
        done = cli("report", "run", flag, name)
        assert done.code == 2 and said in done.said, name
    assert files() == before and scalebench.load(run).points


@pytest.mark.parametrize("flags", ["--trace x", "--tensorboard x", "--csv-sizes"])
def test_a_reader_run_has_no_sweeps_exports(cli, tmp_path, flags):
    run = run_of(launch(1, {"real": 0.1}))
    header = replace(run.header, command="reader")
    save(dataclasses.replace(run, header=header, trials={}), tmp_path / "run")
    done = cli("report", "run", *flags.split())
    assert done.code == 2 and "`scalebench reader` run" in done.said
    assert not (tmp_path / "x").exists()


@pytest.fixture
def run(cli, tmp_path, busy_folder, monkeypatch):
    """`scalebench run`, with a made-up run in place of measuring."""
    folder = shutil.copytree(busy_folder, tmp_path / "run")

    def call(*flags, stop=None):
        def measure(progress, **_):
            progress(Opened(folder))
            if stop:
                raise stop
            return api.load(folder)

        monkeypatch.setattr(api, "run", measure)
        return cli("run", "tiny", *flags)

    return call


def test_an_interrupted_run_ends_without_drawing_and_resuming_writes_its_page(run, tmp_path):
    last, aside = tmp_path / "run/trials/n4-r1-a0", tmp_path / "aside"
    last.rename(aside)
    assert run(stop=Interrupted(signal.SIGINT)).code == 130
    assert not (tmp_path / "run/report.html").exists()
    assert run(stop=scalebench.ScalebenchError("The launcher stopped.")).code == 1
    assert (tmp_path / "run/report.html").read_text() == PAGE.format("partial")
    aside.rename(last)
    done = run("--resume", "--json")
    assert done.json["status"] == "ok" and done.err.splitlines()[-1].endswith("report.html")
    assert (tmp_path / "run/report.html").read_text() == PAGE.format("ok")


@pytest.mark.parametrize("error", [OSError("full"), ValueError("bug"), Interrupted(signal.SIGINT)])
def test_a_page_that_fails_is_only_a_warning(run, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(render, "to_page", fail)
    done = run("--json")
    assert done.code == 0 and done.json["status"] == "ok" and "but not its page" in done.said
