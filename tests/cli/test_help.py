import re
from typing import get_args

import click
import pytest

from scalebench.cli.help import COMMAND_GROUPS, GROUP_TITLES, QUESTIONS
from scalebench.cli.main import cli as program
from scalebench.settings.flag import Group


def test_questions_come_first_and_every_command_is_in_one_group(cli):
    shown = cli("--help").out
    assert all(shown.index(question) < shown.index("Measure training") for question in QUESTIONS)
    grouped = [name for names in COMMAND_GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(program.commands)


def test_a_flag_stands_under_its_purpose(cli):
    assert set(GROUP_TITLES) == set(get_args(Group))
    sections = {part.partition(":")[0]: part for part in cli("run", "--help").out.split("\n\n")}
    assert "--prefetch" in sections["The DataLoader"]
    assert "--master-addr" in sections["Nodes"] and "--json" in sections["Output"]


@pytest.mark.parametrize("columns", [80, 120])
def test_help_lists_every_flag_once_and_fits(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    for words, command in [((), program), *(([n], c) for n, c in program.commands.items())]:
        shown = cli(*words, "--help").out
        assert max(map(len, shown.splitlines())) <= columns, words
        listed = re.findall(r"(?m)^  (?:-\w, )?(--[a-z-]+)(?= |$)", shown)
        flags = [each.opts[-1] for each in command.params if isinstance(each, click.Option)]
        assert sorted(listed) == sorted([*flags, "--help"]), words
