import click

from scalebench.cli.output import json_option, print_json


@click.command(epilog="Example: scalebench models")
@json_option
def models(as_json: bool) -> None:
    """List the built-in models."""
    from scalebench import api
    from scalebench.report.listings import show_models
    from scalebench.report.screen import Screen

    listing = api.models()
    if as_json:
        print_json(listing.to_dict())
    else:
        show_models(Screen(), listing)
