"""How --help is laid out: questions first, then commands and flags grouped by purpose."""

from typing import Any

import click

from scalebench.settings.flag import Group

QUESTIONS = {
    "Does it scale?": "run my_model.py --gpus 1,4,8",
    "Would it, on cards I do not have?": "run my_model.py --gpus 1,8,64 --emulate nvswitch-h100",
    "Why not?": "run --gpus 1,4,8 --explain -- train.py",
    "Make it faster.": "tune my_model.py --gpus 8",
    "Is it the same model?": "verify my_model.py --gpus 4",
    "What happened last night?": "watch -- torchrun --nproc_per_node=8 train.py",
}
_TARGETS = (
    "my_model.py is a workload file. A built-in model such as resnet50 can stand in its place, "
    "or your own script after --, with no edit. `scalebench COMMAND --help` lists the flags."
)
COMMAND_GROUPS = {
    "Measure training": ("run", "tune", "verify", "watch"),
    "Measure one part": ("reader", "comm"),
    "Work with saved runs and logs": ("report", "compare", "predict", "import"),
    "Before you start": ("doctor", "models"),
}
GROUP_TITLES: dict[Group, str] = {
    "job": "The job and its sizes",
    "causes": "Why scaling is lost",
    "emulation": "Devices that you do not have",
    "target": "Time to a target",
    "length": "How long to measure",
    "loader": "The DataLoader",
    "step": "The training step",
    "gradients": "The exchange of gradients",
    "devices": "Devices",
    "nodes": "Nodes",
    "logs": "Reading logs and tables",
    "launch": "Starting and stopping",
    "output": "Output",
}
# A list that fits on one screen is easier to read whole.
_MOST_UNGROUPED = 12
_FLAG_COLUMNS = 26


class Option(click.Option):
    def __init__(self, *args: Any, group: Group, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group


class GroupedCommand(click.Command):
    """Lists each flag under its group. Those that have none are about the output."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [
            (getattr(each, "group", "output"), record)
            for each in self.get_params(ctx)
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx))
        ]
        if len(rows) <= _MOST_UNGROUPED:
            super().format_options(ctx, formatter)
            return
        for group, title in GROUP_TITLES.items():
            members = [record for its_group, record in rows if its_group == group]
            _write_section(formatter, title, members, _FLAG_COLUMNS)


class Program(click.Group):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Start from your question"):
            for question, words in QUESTIONS.items():
                formatter.write_text(question)
                # Not wrapped, so that it can be copied.
                formatter.write(f"      scalebench {words}\n")
            formatter.write_paragraph()
            formatter.write_text(_TARGETS)
        for title, names in COMMAND_GROUPS.items():
            rows = [(name, self.commands[name].get_short_help_str(limit=200)) for name in names]
            _write_section(formatter, title, rows, max(map(len, self.commands)))
        click.Command.format_options(self, ctx, formatter)


def _write_section(
    formatter: click.HelpFormatter, title: str, rows: list[tuple[str, str]], columns: int
) -> None:
    """Names are padded to `columns`, so that all sections line up."""
    if rows:
        with formatter.section(title):
            padded = [(name.ljust(columns), text) for name, text in rows]
            formatter.write_dl(padded, col_max=columns)
