import sys
from pathlib import Path

import click

from scalebench.cli.output import json_option, show_saved
from scalebench.errors import UsageError


@click.command(epilog="Example: scalebench report runs/resnet50-20260101-120000 --csv > steps.csv")
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option("--ranks", is_flag=True, help="Also show each rank and its device.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every measured step of every rank.")
@click.option("--all-windows", is_flag=True, help="With --csv: warm-up and controlled steps too.")
@json_option
def report(folder: Path, ranks: bool, as_csv: bool, all_windows: bool, as_json: bool) -> int:
    """Show or export a saved run."""
    from scalebench import api
    from scalebench.report.steps_csv import write_steps
    from scalebench.store.reading import read_run

    if as_csv and as_json:
        raise UsageError("--csv and --json exclude each other.", "Drop one.")
    if as_csv:
        write_steps(read_run(folder), sys.stdout, all_windows)
    else:
        show_saved(api.load(folder), as_json, chart=True, ranks=ranks)
    return 0
