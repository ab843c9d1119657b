from pathlib import Path

import click

from scalebench.cli.options import option
from scalebench.cli.output import GATE_CODES, json_option, print_json
from scalebench.errors import UsageError


@click.command(
    epilog="""\b
Examples:
  scalebench compare runs/a100 runs/h100 --price 1.80,3.20 --html both.html
  scalebench compare runs/main runs/branch --max-regression 5%
"""
)
@click.argument("folders", metavar="RUN RUN...", nargs=-1, type=click.Path(path_type=Path))
@option("--max-regression", metavar="5%", help="Exit with 3 if FPS fell by more; 4 if unsure.")
@option("--price", multiple=True, metavar="1.80,3.20", help="Per device-hour: one, or one a run.")
@option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Also write one page.")
@option("--markdown", is_flag=True, help="Print Markdown, to paste into an issue.")
@json_option
def compare(
    folders: tuple[Path, ...],
    max_regression: str | None,
    price: tuple[str, ...],
    html: Path | None,
    markdown: bool,
    as_json: bool,
) -> int:
    """Put runs side by side, measured or imported. The first is the baseline."""
    from scalebench import api, export
    from scalebench.cli.exports import print_text
    from scalebench.report.comparison import show_comparison
    from scalebench.report.screen import Screen

    if markdown and as_json:
        raise UsageError("--markdown and --json exclude each other.", "Drop one.")
    prices = [part for given in price for part in given.split(",")] or None
    comparison = api.compare(*folders, max_regression=max_regression, prices=prices)
    if html:
        export.to_html(comparison, html)
        Screen(stderr=True).line(f"Wrote {html}")
    if as_json:
        print_json(comparison.to_dict())
    elif markdown:
        print_text(export.to_markdown(comparison))
    else:
        show_comparison(Screen(), comparison)
    return GATE_CODES[comparison.verdict or "pass"]
