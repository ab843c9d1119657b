"""The commands that only read and write files."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from scalebench.cli.help import GroupedCommand
from scalebench.cli.options import (
    PATH,
    gate_option,
    option_in,
    out_option,
    ranks_option,
    settings_of,
)
from scalebench.cli.output import gate_code, json_option, show
from scalebench.errors import UsageError
from scalebench.settings.declarations import TIMED_COLLECTIVES


@click.command(
    epilog="""\b
Examples:
  scalebench report runs/resnet50-20260101-120000 --html report.html
  scalebench report runs/resnet50-20260101-120000 --csv > steps.csv
"""
)
@click.argument("folder", metavar="RUN", type=PATH)
@ranks_option
@click.option("--html", type=PATH, metavar="FILE", help="Write one page that needs no network.")
@click.option("--markdown", is_flag=True, help="Print Markdown, to paste into an issue.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every measured step of every rank.")
@click.option("--csv-sizes", is_flag=True, help="Print a row of figures for each size.")
@click.option("--tensorboard", type=PATH, metavar="DIR", help="Write curves for TensorBoard.")
@click.option("--trace", type=PATH, metavar="FILE", help="Write the ranks' steps for Perfetto.")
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
    from scalebench import api
    from scalebench.api import exports
    from scalebench.cli.exports import print_text, write_files
    from scalebench.report.steps_csv import write_steps
    from scalebench.store.watched_reading import open_run
    from scalebench.text import humanize

    forms = {"--csv": as_csv, "--csv-sizes": csv_sizes, "--markdown": markdown, "--json": as_json}
    if len(printed := [name for name, given in forms.items() if given]) > 1:
        remedy = "Drop one." if len(printed) == 2 else "Keep one."
        raise UsageError(f"{humanize.series(printed)} exclude each other.", remedy)
    to_files = html or tensorboard or trace
    if as_csv and not (to_files or min_linearity):
        write_steps(open_run(folder), sys.stdout, all_windows)
        return 0
    saved = api.load(folder, min_linearity)
    if to_files:
        write_files(saved, html, tensorboard, trace, all_windows)
    if markdown:
        print_text(exports.to_markdown(saved))
    elif as_csv or csv_sizes:
        print_text(exports.to_csv(saved, "step" if as_csv else "size", all_windows))
    elif as_json or not to_files:
        show(saved, as_json, sparklines=True, ranks=ranks)
    return gate_code(saved)


@click.command(
    epilog="""\b
Examples:
  scalebench compare runs/a100 runs/h100 --price 1.80,3.20 --html both.html
  scalebench compare runs/main runs/branch --max-regression 5%
"""
)
@click.argument("folders", metavar="RUN RUN...", nargs=-1, type=PATH)
@click.option(
    "--max-regression", metavar="5%", help="Exit with 3 if FPS fell by more; 4 if unsure."
)
@click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="1.80,3.20",
    help="Per device-hour: one, or one a run.",
)
@click.option("--same-work", is_flag=True, help="Vouch for runs that cannot show it, such as logs.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write one page.")
@click.option("--markdown", is_flag=True, help="Print Markdown, to paste into an issue.")
@json_option
def compare(
    folders: tuple[Path, ...],
    max_regression: str | None,
    prices: tuple[str, ...],
    same_work: bool,
    html: Path | None,
    markdown: bool,
    as_json: bool,
) -> int:
    """Put runs side by side, measured or imported. The first is the baseline."""
    from scalebench import api
    from scalebench.api import exports
    from scalebench.cli.exports import print_text
    from scalebench.report.screen import Screen

    if markdown and as_json:
        raise UsageError("--markdown and --json exclude each other.", "Drop one.")
    each = [part for given in prices for part in _prices_in(given)] or None
    comparison = api.compare(
        *folders, max_regression=max_regression, prices=each, same_work=same_work
    )
    if html:
        exports.to_html(comparison, html)
        Screen(stderr=True).line(f"Wrote {html}")
    if not markdown:
        return show(comparison, as_json)
    print_text(exports.to_markdown(comparison))
    return gate_code(comparison)


def _prices_in(given: str) -> list[str]:
    parts = given.split(",")
    if re.fullmatch(r"\D*\d,\d\d\D*", given):
        raise UsageError(
            f"--price {given} may be one price with a decimal comma, or two prices.",
            f"Write {'.'.join(parts)} for one, or --price {' --price '.join(parts)} for two.",
        )
    return parts


@click.command(
    "import",
    cls=GroupedCommand,
    epilog="""\b
Examples:
  scalebench import 1=one.log 8=eight.log
  scalebench import 1=one.log '8=log/workerlog.*' -b 64
  scalebench import table.csv
  scalebench import all_reduce_perf.log
""",
)
@click.argument("sources", metavar="N=LOG... | TABLE", nargs=-1, type=click.Path())
@settings_of("import")
@option_in(
    "logs",
    "--collective",
    type=click.Choice(TIMED_COLLECTIVES, case_sensitive=False),
    metavar="NAME",
    help="What nccl-tests timed.",
)
@click.option("--name", help="What to call the run. Default: its model, or its first file.")
@out_option
@json_option
def import_(sources: tuple[str, ...], as_json: bool, out: Path | None, **settings: Any) -> int:
    """Work out linearity from any framework's logs, or from a table.

    Give each log its device count, as in 8=eight.log. The result is an ordinary run, for
    `report`, `compare` and `predict`. The output of nccl-tests becomes a run of `comm`.
    """
    from scalebench import api
    from scalebench.cli import exports

    result = api.import_files(sources, out=out, **settings)
    code = show(result, as_json, sparklines=True)
    exports.leave_page(result, as_json)
    return code


@click.command(
    epilog="""\b
Examples:
  scalebench predict runs/resnet50 --gpus 16,64,1024
  scalebench predict runs/resnet50 --gpus 64 --link-speed 25Gbit -b 128
"""
)
@click.argument("folder", metavar="RUN", type=PATH)
@settings_of("predict")
@click.option(
    "--min-linearity", metavar="0.85", help="Find the largest size that keeps it. Default: 0.8."
)
@click.option(
    "--link-speed",
    metavar="LINK",
    help="What if the link were this: 100Gbit, nvswitch-h100, a run of comm or nccl-tests' output?",
)
@click.option("--reader-fps", metavar="FPS", help="What if all readers together could give this?")
@json_option
def predict(folder: Path, as_json: bool, **settings: Any) -> int:
    """Estimate sizes that were not measured, and what would limit them."""
    from scalebench import api

    return show(api.predict(folder, **settings), as_json)
