import re
import shlex

import click
import pytest
from click.shell_completion import ShellComplete

from scalebench.cli.main import cli as program
from tests.support import ROOT, SHORT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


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


@pytest.mark.parametrize("name", program.commands)
def test_each_commands_help_has_an_example(cli, name):
    shown = cli(name, "--help").out.partition("Example")[2]
    assert f"scalebench {name}" in shown
    for words in commands_in(shown):
        assert not_understood(words) == [], words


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
