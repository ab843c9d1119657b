import sys
from pathlib import Path

import click

from scalebench.cli.options import gate_option
from scalebench.cli.output import gate_code, json_option, show_saved
from scalebench.errors import UsageError

_PATH = click.Path(path_type=Path)


@click.command(
    epilog="""\b
Examples:
  scalebench report runs/resnet50-20260101-120000 --html report.html
  scalebench report runs/resnet50-20260101-120000 --csv > steps.csv
"""
)
@click.argument("folder", metavar="RUN", type=_PATH)
@click.option("--ranks", is_flag=True, help="Also show each rank and its device.")
@click.option("--html", type=_PATH, metavar="FILE", help="Write one page that needs no network.")
@click.option("--markdown", is_flag=True, help="Print Markdown, to paste into an issue.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every measured step of every rank.")
@click.option("--csv-sizes", is_flag=True, help="Print a row of figures for each size.")
@click.option("--tensorboard", type=_PATH, metavar="DIR", help="Write curves for TensorBoard.")
@click.option("--trace", type=_PATH, metavar="FILE", help="Write the ranks' steps for Perfetto.")
@click.option(
    "--all-windows", is_flag=True, help="With --csv or --trace: warm-up and controlled steps too."
)
@gate_option
@json_option
def report(
    folder: Path,
    ranks: bool,
    html: Path | None,
    markdown: bool,
    as_csv: bool,
    csv_sizes: bool,
    tensorboard: Path | None,
    trace: Path | None,
    all_windows: bool,
    min_linearity: str | None,
    as_json: bool,
) -> int:
    """Show or export a saved run."""
    from scalebench import api, export, words
    from scalebench.cli.exports import print_text, write_files
    from scalebench.report.steps_csv import write_steps
    from scalebench.store.reading import read_run

    forms = {"--csv": as_csv, "--csv-sizes": csv_sizes, "--markdown": markdown, "--json": as_json}
    if len(printed := [name for name, given in forms.items() if given]) > 1:
        remedy = "Drop one." if len(printed) == 2 else "Keep one."
        raise UsageError(f"{words.series(printed)} exclude each other.", remedy)
    to_files = html or tensorboard or trace
    if as_csv and not (to_files or min_linearity):
        write_steps(read_run(folder), sys.stdout, all_windows)
        return 0
    saved = api.load(folder, min_linearity)
    if to_files:
        write_files(saved, html, tensorboard, trace, all_windows)
    if markdown:
        print_text(export.to_markdown(saved))
    elif as_csv or csv_sizes:
        print_text(export.to_csv(saved, "step" if as_csv else "size", all_windows))
    elif as_json or not to_files:
        show_saved(saved, as_json, chart=True, ranks=ranks)
    return gate_code(saved)
