from pathlib import Path
from typing import Any

import click

from scalebench.cli.options import choice, collective_choice, log_options, option, out_option
from scalebench.cli.output import json_option, print_json, show_saved


@click.command(
    "import",
    epilog="""\b
Examples:
  scalebench import 1=one.log 8=eight.log
  scalebench import 1=one.log '8=log/workerlog.*' -b 64
  scalebench import table.csv
  scalebench import all_reduce_perf.log
""",
)
@click.argument("sources", metavar="N=LOG... | TABLE", nargs=-1, type=click.Path())
@option(
    "-b", "--batch-size", type=int, metavar="N", help="Per device, where the file does not say."
)
@option("--global-batch-size", type=int, metavar="N", help="The same at every size; likewise.")
@log_options
@option("--warmup", type=int, metavar="N", help="Steps left out first. Default: until steady.")
@option("--files-are", type=choice("ranks", "repeats"), help="What one size's several files are.")
@option("--series", metavar="NAME", help="One series of a table. Default: a run for each.")
@option("--decimal", type=choice("point", "comma"), help="A table's decimal mark, if in doubt.")
@option("--collective", type=collective_choice, metavar="NAME", help="What nccl-tests timed.")
@option("--name", help="What to call the run. Default: its model, or its first file.")
@out_option
@json_option
def import_(sources: tuple[str, ...], as_json: bool, out: Path | None, **settings: Any) -> int:
    """Work out linearity from any framework's logs, or from a table.

    Give each log its device count, as in 8=eight.log. The result is an ordinary run, for
    `report`, `compare` and `predict`. The output of nccl-tests becomes a run of `comm`.
    """
    from scalebench import api
    from scalebench.cli import exports
    from scalebench.report.logs import show_series
    from scalebench.report.screen import Screen
    from scalebench.results import Reports

    result = api.import_files(sources, out=out, **settings)
    if not isinstance(result, Reports):
        code = show_saved(result, as_json, chart=True)
        exports.leave_page(result, as_json)
        return code
    if as_json:
        print_json(result.to_dict())
    else:
        show_series(Screen(), result)
    return 0
