"""The flags that several commands share. Their limits are checked where a Request is made."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from scalebench.errors import UsageError

Decorator = Callable[[Any], Any]
option = click.option


_SCRIPT = "scalebench.script"


class WithScript(click.Command):
    """Keeps the words after `--` apart: click would take the first of them for TARGET."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[_SCRIPT] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def choice(*values: str) -> click.Choice:
    return click.Choice(values, case_sensitive=False)


def _complete_path(_: object, __: object, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _complete_target(_: object, __: object, typed: str) -> list[CompletionItem]:
    from scalebench.workloads import catalog

    models = [CompletionItem(name) for name in catalog.BUILTINS if name.startswith(typed)]
    return models or _complete_path(None, None, typed)


target_argument = click.argument("target", required=False, shell_complete=_complete_target)

device_options = together(
    option("--device", type=str.lower, metavar="KIND", help="auto, cpu, cuda, xpu, npu, gcu..."),
    option("--backend", type=str.lower, metavar="NAME", help="Default: the device's own."),
    option("--plugin", multiple=True, metavar="MODULE", help="Import a vendor's plug-in first."),
)

workload_options = together(
    option("-b", "--batch-size", metavar="N|max", help="Per device; the global batch grows."),
    option("--global-batch-size", type=int, metavar="N", help="The same at every size."),
    option(
        "--data",
        metavar="PATH",
        shell_complete=_complete_path,
        help="Real data, or synthetic-jpeg. Default: synthetic.",
    ),
    option("-j", "--workers", type=int, metavar="N", help="Loader workers per rank."),
    option("--prefetch", type=int, metavar="N", help="Batches ahead per worker. Default: 2."),
    option("--set", "options", multiple=True, metavar="KEY=VALUE", help="A workload's option."),
    option(
        "--precision",
        type=choice("fp32", "tf32", "bf16", "fp16"),
        help="Default: mixed; on CPU, fp32.",
    ),
    option("--threads", type=int, metavar="N", help="Compute threads per rank."),
    option("--seed", type=int, metavar="N", help="Default: 0."),
    option("--device-ids", metavar="4,5,6,7", help="Which devices to use."),
    device_options,
)

parallel_options = together(
    option("--grad-accum", type=int, metavar="N", help="Batches per optimizer update."),
    option("--sync-bn", is_flag=True, help="Use SyncBatchNorm."),
    option("--strategy", type=choice("ddp", "fsdp"), help="Default: ddp."),
    option("--find-unused-parameters", is_flag=True, help="For models that skip parameters."),
)

node_options = together(
    option("--nnodes", type=int, metavar="N", help="As in torchrun; srun sets these five itself."),
    option("--node-rank", type=int, metavar="N", help="This node's number. Node 0 keeps the run."),
    option("--nproc-per-node", type=int, metavar="N", help="Devices per node. Default: all."),
    option("--master-addr", metavar="HOST", help="Node 0's address."),
    option("--master-port", type=int, metavar="N", help="Its port. Default: 29500."),
    option("--join-timeout", type=float, metavar="SECONDS", help="For late nodes. Default: 120."),
)

log_options = together(
    option(
        "--pattern",
        "--regex",
        metavar="REGEX",
        help="A step line in any other format, with a group named step_s, step_ms or fps.",
    ),
    option("--fps-is", type=choice("per-device", "total"), help="Where the log does not say."),
)

collective_choice = choice("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")

gate_option = option(
    "--min-linearity", metavar="0.85", help="Exit with 3 if a size is below it; 4 if unsure."
)

out_option = option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Default: a new folder under runs/.",
)

run_folder_options = together(
    option(
        "--time-budget",
        type=float,
        metavar="SECONDS",
        help="What defaults shrink to fit. Default: 240.",
    ),
    option(
        "--stall-timeout",
        type=float,
        metavar="SECONDS",
        help="Longest wait for a step. Default: 60, or ten steps.",
    ),
    option(
        "--start-timeout",
        type=float,
        metavar="SECONDS",
        help="Longest wait for the first step. Default: 900.",
    ),
    option(
        "--start-method",
        type=choice("forkserver", "spawn"),
        help="Default: forkserver where it is safe.",
    ),
    out_option,
    option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE.yaml",
        help="Any of these flags; the command line wins.",
    ),
)


def as_settings(context: click.Context, values: dict[str, Any]) -> dict[str, Any]:
    """Parameters as the API takes them."""
    if _SCRIPT in context.meta:
        if context.params["target"]:
            message = f"Both {values['target']} and a script after -- are named."
            raise UsageError(message, f"Write `{context.command_path} FLAGS -- train.py ARGS`.")
        values["target"] = context.meta[_SCRIPT]
    pairs = values["options"] or ()
    for pair in pairs:
        if not pair.partition("=")[0] or "=" not in pair:
            raise UsageError(
                f"--set takes KEY=VALUE, not {pair!r}.", "Example: --set image_size=128"
            )
    return {**values, "options": dict(pair.split("=", 1) for pair in pairs) or None}
