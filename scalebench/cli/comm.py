from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.options import device_options, node_options, option, run_folder_options
from scalebench.cli.output import json_option


@click.command(
    epilog="""\b
Examples:
  scalebench comm --gpus 2,8
  srun scalebench comm --gpus 8,16 --collectives all_reduce --max-bytes 1G
"""
)
@option("--gpus", metavar="2,8", help="Device counts. Default: 2, 4... up to all.")
@option(
    "--collectives",
    "--collective",
    metavar="NAMES",
    help="Of all_reduce, all_gather, reduce_scatter, broadcast and all_to_all. Default: all.",
)
@option("--min-bytes", metavar="SIZE", help="The smallest message. Default: 64.")
@option("--max-bytes", metavar="SIZE", help="The largest. Default: 256M; on CPU, 16M.")
@option("--steps", type=int, metavar="N", help="Timed calls per size. Default: by their length.")
@option("--warmup", type=int, metavar="N", help="Calls left out first. Default: 1.")
@option("--repeats", type=int, metavar="N", help="Launches per device count. Default: 1.")
@option("--device-ids", metavar="4,5,6,7", help="Which devices to use.")
@device_options
@node_options
@run_folder_options
@json_option
@click.pass_context
def comm(context: click.Context, /, **_: Any) -> int:
    """Measure the latency and bandwidth of collectives, and of each pair of devices."""
    from scalebench import api
    from scalebench.cli.live import measure

    settings = given_values(context)
    as_json = bool(settings.pop("as_json"))
    return measure(lambda progress: api.comm(progress=progress, **settings), as_json, settings)
