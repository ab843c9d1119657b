from pathlib import Path
from typing import Any

import click

from scalebench.cli.options import option
from scalebench.cli.output import json_option, print_json


@click.command(
    epilog="""\b
Examples:
  scalebench predict runs/resnet50 --gpus 16,64,1024
  scalebench predict runs/resnet50 --gpus 64 --link-speed 25Gbit --grad-accum 4
"""
)
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@option("--gpus", metavar="16,64", help="Device counts. Default: three doublings beyond the run.")
@option(
    "--min-linearity", metavar="0.85", help="Find the largest size that keeps it. Default: 0.8."
)
@option(
    "--nproc-per-node",
    "--devices-per-node",
    type=int,
    metavar="N",
    help="What if a node held this many? Default: as the run's.",
)
@option("--link-speed", metavar="100Gbit", help="...the slowest link had this speed?")
@option("-b", "--batch-size", type=int, metavar="N", help="...the batch per device were this?")
@option("--global-batch-size", type=int, metavar="N", help="...the global batch stayed at this?")
@option("--grad-accum", type=int, metavar="N", help="...an update took this many batches?")
@option("--reader-fps", metavar="FPS", help="...all readers together could give this?")
@json_option
def predict(folder: Path, as_json: bool, **settings: Any) -> None:
    """Estimate sizes that were not measured, and what would limit them."""
    from scalebench import api
    from scalebench.report.prediction import show_prediction
    from scalebench.report.screen import Screen

    prediction = api.predict(folder, **settings)
    if as_json:
        print_json(prediction.to_dict())
    else:
        show_prediction(Screen(), prediction)
