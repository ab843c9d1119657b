"""The commands that start processes."""

from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.help import GroupedCommand
from scalebench.cli.options import (
    PATH,
    WithScript,
    config_option,
    gate_option,
    node_options,
    option_in,
    out_option,
    ranks_option,
    resume_option,
    settings_of,
    target_argument,
)
from scalebench.cli.output import json_option, show


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench run resnet50 --gpus 1,4,8
  scalebench run my_model.py --gpus 1,4,8 --global-batch-size 256 --data DIR
  scalebench run --gpus 1,4,8 -b 64 -- train.py --batch {batch}
  scalebench run --gpus 1,4,8 -- torchrun --nproc_per_node=8 train.py
  scalebench run --gpus 1,4,8 --from-log -- bash train.sh {device_ids}
  srun scalebench run resnet50 --gpus 1,8,16
""",
)
@target_argument
@option_in(
    "logs", "--from-log", is_flag=True, help="Run any command after --, and read its output."
)
@settings_of("run")
@node_options
@gate_option
@resume_option
@out_option
@config_option
@ranks_option
@click.option("--tensorboard", type=PATH, metavar="DIR", help="Write curves while measuring.")
@json_option
def run(**_: Any) -> int:
    """Measure a model at several device counts and explain its linearity.

    TARGET is a built-in model (see `scalebench models`) or a workload file, FILE.py[:function].
    Or write the line that you train with after --: a PyTorch script, with or without its launcher.
    It may hold {gpus}, {device_ids}, {batch} and {global_batch}.
    """
    from scalebench import api
    from scalebench.cli.exports import with_live_tensorboard
    from scalebench.cli.live import measure

    settings = given_values()
    as_json, ranks, resume = (bool(settings.pop(name)) for name in ("as_json", "ranks", "resume"))
    command = with_live_tensorboard(
        settings.pop("tensorboard"),
        lambda progress: api.run(resume=resume, progress=progress, **settings),
    )
    return measure(command, as_json, settings, ranks=ranks)


def _measure(command: str) -> int:
    from scalebench import api
    from scalebench.cli.live import measure

    settings = given_values()
    as_json = bool(settings.pop("as_json"))
    function = getattr(api, command)
    return measure(lambda progress: function(progress=progress, **settings), as_json, settings)


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench tune my_model.py --gpus 8 --data DIR
  scalebench tune --gpus 8 -- train.py --data DIR
  scalebench tune resnet50 --gpus 8 --allow batch,precision
""",
)
@target_argument
@settings_of("tune")
@resume_option
@out_option
@config_option
@json_option
def tune(**_: Any) -> int:
    """Find faster settings, and prove the gain.

    TARGET is a built-in model or a workload file; or name a script after --, as for `run`. The
    search starts from the settings that are given, and writes tuned.yaml for `run --config`.
    """
    return _measure("tune")


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench verify my_model.py --gpus 4
  scalebench verify --gpus 4 -- train.py --batch {batch}
""",
)
@target_argument
@settings_of("verify")
@out_option
@config_option
@json_option
def verify(**_: Any) -> int:
    """Check that N devices train the same model as one. A fault exits with 3.

    TARGET is a built-in model or a workload file; or name a script after --, as for `run`.
    """
    return _measure("verify")


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench reader resnet50 --gpus 8 --data DIR
  scalebench reader --gpus 8 -- train.py --data DIR
""",
)
@target_argument
@settings_of("reader")
@out_option
@config_option
@json_option
def reader(**_: Any) -> int:
    """Find how fast the data reader can go, and with which settings.

    TARGET is a built-in model or a workload file; or name a script after --, as for `run`.
    """
    return _measure("reader")


@click.command(
    cls=GroupedCommand,
    epilog="""\b
Examples:
  scalebench comm --gpus 2,8
  srun scalebench comm --gpus 8,16 --collectives all_reduce --max-bytes 1G
""",
)
@settings_of("comm")
@node_options
@out_option
@config_option
@json_option
def comm(**_: Any) -> int:
    """Measure the latency and bandwidth of collectives, and of each pair of devices."""
    return _measure("comm")


@click.command(epilog="Example: scalebench doctor")
@settings_of("doctor")
@json_option
def doctor(**_: Any) -> int:
    """Check whether this machine is fit to measure on.

    Exits with 1 if a check fails; warnings alone give 0.
    """
    from scalebench import api

    settings = given_values()
    as_json = bool(settings.pop("as_json"))
    return show(api.doctor(**settings), as_json)


@click.command(epilog="Example: scalebench models")
@json_option
def models(as_json: bool) -> int:
    """List the built-in models."""
    from scalebench import api

    return show(api.models(), as_json)
