"""The manual's links lead somewhere, and its commands and examples work."""

import itertools
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete

from scalebench.api import measuring, watching
from scalebench.cli.help import QUESTIONS
from scalebench.cli.main import cli as program
from scalebench.sweep import preflight
from tests.doubles import logs
from tests.support import ROOT, SHORT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"(?ms)^```.*?^```")
STORED_RUN = ROOT / "tests" / "fixtures" / "format-1"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_workload_example_runs(sweep, tmp_path):
    (tmp_path / "my_model.py").write_text(blocks("workloads.md", "python")[0])
    assert sweep(tmp_path / "my_model.py").status == "ok"


def test_the_python_example_runs(cli, capsys):
    exec(blocks("python.md", "python")[0], {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1", "2"]


def test_ci_calls_the_readmes_test_command():
    (command,) = (line for line in PAGES[0].read_text().splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text()


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text()))
    targets = [(page.parent / file if file else page, file, anchor) for file, anchor in links]
    return [
        f"{file}#{anchor}"
        for path, file, anchor in targets
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    assert broken_links(page) == []


def test_a_broken_link_would_be_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text("# The `x`\n[1](#the-x) [2](a.md#gone) [3](b.md)")
    assert broken_links(page) == ["a.md#gone", "b.md#"]


def commands_in(text):
    lines = re.findall(
        r"(?m)(?:^ *|srun |&& |bin/|Example: |`)scalebench ([a-z]+ [^`\n]*)",
        text.replace("\\\n", ""),
    )
    named = (line for line in lines if line.split()[0] in program.commands)
    return [shlex.split(re.split(r" [>#]| && ", line)[0]) for line in named]


def not_understood(words):
    """What is left over once the command has taken its flags and arguments."""
    with click.Context(program, **program.context_settings) as parent:
        command = program.commands[words[0]]
        own = words[1 : words.index("--")] if "--" in words else words[1:]
        try:
            _, left_over, _ = command.make_parser(click.Context(command, parent)).parse_args(own)
        except click.NoSuchOption as error:
            return [error.option_name]
        return left_over


def test_a_wrong_command_would_be_noticed():
    assert not_understood(["run", "tiny", "--gpus", "1,2", "--speed"]) == ["--speed"]
    assert not_understood(["run", "tiny", "resnet50"]) == ["resnet50"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_shown_exist_with_their_flags(page):
    for words in commands_in(page.read_text()):
        assert not_understood(words) == [], words


def whole_commands():
    """Those of code blocks, of tables' first cells and of --help. Prose may name a mere part."""
    texts = [page.read_text() for page in PAGES]
    shown = [block for text in texts for block in FENCED.findall(text)]
    shown += [cell for text in texts for cell in re.findall(r"(?m)^\| \[?`[^`]*`", text)]
    shown += [command.epilog for command in program.commands.values()]
    shown += [f"scalebench {words}" for words in QUESTIONS.values()]
    found = {tuple(w for w in words if w != "...") for t in shown for words in commands_in(t)}
    return sorted(found)


class Checked(BaseException):
    """The request has passed its checks, and ranks would start now."""


def accept(*_, **__):
    raise Checked


def make_what_it_names(words, folder):
    """Stand-ins for the reader's own files and runs. Returns the words, with --data moved there."""
    own = words[: words.index("--")] if "--" in words else words
    for before, word in itertools.pairwise(words):
        devices, _, name = word.rpartition("=")
        path, text = folder / name.replace("*", "0").partition(":")[0], None
        if before in ("--data", "--html", "--pattern", "--metric") or not path.is_relative_to(
            folder
        ):
            continue
        if path.suffix in (".py", ".sh"):
            text = ""
        elif path.suffix == ".yaml":
            text = "model: tiny"
        elif path.suffix == ".csv":
            text = blocks("import.md", "csv")[0]
        elif words[0] == "import" and devices:
            text = "".join(f"step {step} loss 2.1 0.5 s/step\n" for step in range(5))
            text = text if "--pattern" in words else logs.log("timm", int(devices))
        elif "_perf" in word:
            text = logs.nccl_test()
        elif re.match(r"RUN$|runs/", word) and (before != "--out" or "--resume" in own):
            shutil.copytree(STORED_RUN, path, dirs_exist_ok=True)
        if text is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    for launcher in ("accelerate", "deepspeed", "uv"):
        (folder / launcher).write_text("#!/bin/sh\n")
        (folder / launcher).chmod(0o755)
    return [
        folder if before == "--data" and not word.startswith("synthetic") else word
        for before, word in itertools.pairwise(["", *words])
    ]


@pytest.fixture
def follow(cli, monkeypatch, tmp_path):
    """Runs a command to its end, or until it would start processes. Returns any complaint."""
    monkeypatch.setattr(measuring, "_measure", accept)
    monkeypatch.setattr(measuring, "check_machine", accept)
    monkeypatch.setattr(preflight, "new_agent", accept)
    monkeypatch.setattr(watching, "watch_job", accept)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{tmp_path}:{os.defpath}")

    def complaint(words):
        with suppress(Checked):
            done = cli(*make_what_it_names(words, tmp_path))
            # The stored run is too short to settle a gate.
            return None if done.code in (0, 4) else done.said

    return complaint


@pytest.mark.parametrize("words", whole_commands(), ids=" ".join)
def test_a_command_that_is_shown_works_as_far_as_it_can_without_ranks(follow, words):
    assert follow(words) is None


def test_a_command_that_the_checks_refuse_would_be_noticed(follow):
    assert "does not apply to a script" in follow(["run", "--compile", "--", "train.py"])
    assert "no option named colour" in follow(["run", "resnet50", "--set", "colour=red"])


@pytest.mark.parametrize("name", program.commands)
def test_each_commands_help_has_an_example(cli, name):
    assert f"scalebench {name}" in cli(name, "--help").out.partition("Example")[2]


def test_the_table_and_the_pattern_examples_run(cli, tmp_path):
    (tmp_path / "table.csv").write_text(blocks("import.md", "csv")[0])
    assert "98.4%" in cli("import", "table.csv").out
    for name, step_s in (("one", 0.4), ("eight", 0.5)):
        lines = (f"step {step} loss 2.1 {step_s} s/step\n" for step in range(5))
        (tmp_path / f"{name}.log").write_text("".join(lines))
    (words,) = commands_in(blocks("import.md", "sh")[1])
    assert "1,024 / (160 x 8) = 80.0%" in cli(*words).out


def test_the_configuration_example_is_read(cli, tmp_path):
    (tmp_path / "job.yaml").write_text(blocks("running.md", "yaml")[0])
    small = ["--gpus", 1, "-b", 2, "--set", "image_size=32", *SHORT]
    assert (
        cli("run", "tiny", "--config", "job.yaml", *small, "--json").json["points"][0]["lost"]
        is None
    )


@pytest.mark.parametrize(
    ("before", "typed", "offered"),
    [([], "pre", "predict"), (["run"], "resnet5", "resnet50"), (["comm"], "--max", "--max-bytes")],
)
def test_shell_completion(before, typed, offered):
    completions = ShellComplete(program, {}, "scalebench", "").get_completions(before, typed)
    assert [each.value for each in completions] == [offered]
