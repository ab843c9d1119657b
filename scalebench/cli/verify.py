from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.options import (
    WithScript,
    as_settings,
    option,
    parallel_options,
    run_folder_options,
    target_argument,
    workload_options,
)
from scalebench.cli.output import json_option


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench verify my_model.py --gpus 4
  scalebench verify --gpus 4 -- train.py --batch {batch}
""",
)
@target_argument
@option("--gpus", metavar="N", help="How many devices to compare with one. Default: all.")
@workload_options
@parallel_options
@run_folder_options
@json_option
@click.pass_context
def verify(context: click.Context, /, **_: Any) -> int:
    """Check that N devices train the same model as one. A fault exits with 3.

    TARGET is a built-in model or a workload file; or name a script after --, as for `run`.
    """
    from scalebench import api
    from scalebench.cli.live import measure

    settings = as_settings(context, given_values(context))
    as_json = bool(settings.pop("as_json"))
    return measure(lambda progress: api.verify(progress=progress, **settings), as_json)
