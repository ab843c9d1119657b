from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.options import (
    as_settings,
    option,
    run_folder_options,
    target_argument,
    workload_options,
)
from scalebench.cli.output import json_option


@click.command(epilog="Example: scalebench reader resnet50 --gpus 8 --data DIR")
@target_argument
@option("--gpus", metavar="N", help="How many readers run at once. Default: one per device.")
@workload_options
@run_folder_options
@json_option
@click.pass_context
def reader(context: click.Context, /, **_: Any) -> int:
    """Find how fast the data reader can go, and with which settings.

    TARGET is a built-in model or a workload file, as for `run`.
    """
    from scalebench import api
    from scalebench.cli.live import measure

    settings = as_settings(context, given_values(context))
    as_json = bool(settings.pop("as_json"))
    return measure(lambda progress: api.reader(progress=progress, **settings), as_json)
