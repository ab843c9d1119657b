from typing import Any

import click

from scalebench.cli.options import device_options
from scalebench.cli.output import json_option, print_json


@click.command(epilog="Example: scalebench doctor")
@device_options
@json_option
def doctor(as_json: bool, **settings: Any) -> int:
    """Check whether this machine is fit to measure on.

    Exits with 1 if a check fails; warnings alone give 0.
    """
    from scalebench import api
    from scalebench.report.listings import show_checkup
    from scalebench.report.screen import Screen

    checkup = api.doctor(**settings)
    if as_json:
        print_json(checkup.to_dict())
    else:
        show_checkup(Screen(), checkup)
    return int(checkup.status == "failed")
