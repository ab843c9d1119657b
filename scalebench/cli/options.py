"""Makes click's options from the declared settings, and holds the few that are no setting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem
from msgspec import inspect

from scalebench.cli.help import GroupedCommand, Option
from scalebench.settings.checks import type_of
from scalebench.settings.declarations import FLAGS, Settings, flag
from scalebench.settings.flag import Command, Group

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path)
SCRIPT_WORDS = "scalebench.script"


class WithScript(GroupedCommand):
    """Keeps the words after `--` apart: click would take the first of them for TARGET."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            at = args.index("--")
            args, ctx.meta[SCRIPT_WORDS] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)


def _together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def option_in(group: Group, *spellings: str, **how: Any) -> Decorator:
    return click.option(*spellings, cls=Option, group=group, **how)


def settings_of(command: Command) -> Decorator:
    taken = (name for name, declared in FLAGS.items() if command in declared.commands)
    return _together(*(_option(name, command) for name in taken))


def _option(name: str, command: Command) -> Decorator:
    """Limits are left to the checks, which the Python API shares."""
    declared, kind = FLAGS[name], type_of(name)
    if isinstance(kind, inspect.UnionType):
        kinds = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
        kind = kinds[0] if len(kinds) == 1 else kind
    spellings = declared.spellings or (flag(name),)
    how: dict[str, Any] = {}
    if isinstance(kind, inspect.BoolType):
        how = {"is_flag": True}
        if getattr(Settings(), name) is not False:
            spellings = (f"{flag(name)}/--no-{flag(name)[2:]}",)
    elif declared.is_repeated:
        how = {"multiple": True}
    elif isinstance(kind, inspect.LiteralType):
        how = {"type": click.Choice(kind.values, case_sensitive=False)}
    elif isinstance(kind, inspect.IntType | inspect.FloatType) and not declared.parse:
        how = {"type": int if isinstance(kind, inspect.IntType) else float}
    elif declared.metavar == "PATH":
        how = {"shell_complete": _complete_path}
    text = declared.help_in.get(command, declared.help)
    return option_in(declared.group, *spellings, name, metavar=declared.metavar, help=text, **how)


def _complete_path(_: object, __: object, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _complete_target(_: object, __: object, typed: str) -> list[CompletionItem]:
    from scalebench.workloads import catalog

    models = [CompletionItem(name) for name in catalog.BUILTINS if name.startswith(typed)]
    return models or _complete_path(None, None, typed)


target_argument = click.argument("target", required=False, shell_complete=_complete_target)

# They differ from node to node, and from one start of a run to the next, so no run stores them.
node_options = _together(
    option_in(
        "nodes",
        "--node-rank",
        type=int,
        metavar="N",
        help="This node's number. Node 0 keeps the run.",
    ),
    option_in("nodes", "--master-addr", metavar="HOST", help="Node 0's address."),
    option_in(
        "nodes", "--master-port", type=int, metavar="N", help="Node 0's port. Default: 29500."
    ),
)
gate_option = click.option(
    "--min-linearity", metavar="0.85", help="Exit with 3 if a size is below it; 4 if unsure."
)
out_option = click.option(
    "--out", type=PATH, metavar="DIR", help="The run's folder. Default: a new one under runs/."
)
resume_option = option_in(
    "launch", "--resume", is_flag=True, help="Finish the run in --out, or this target's latest."
)
config_option = option_in(
    "job",
    "--config",
    type=PATH,
    metavar="FILE.yaml",
    help="Read any flags from a file; the command line wins.",
)
ranks_option = click.option("--ranks", is_flag=True, help="Also show each rank and its device.")
