"""GitHub-flavoured Markdown, to paste into an issue. Every text passes through `escaped`."""

import re
from collections.abc import Iterable

from tabulate import tabulate

from scalebench.report import digest, tables
from scalebench.report.phrases import headed_findings
from scalebench.report.reproduce import reproducing_command
from scalebench.report.screen import plain
from scalebench.results import Comparison, Report
from scalebench.text import humanize

_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~&$]
    | (?<![^\W_])_ | _(?![^\W_])    # inside a word it is only a letter
    | ^[-+=\#] | \#$                # a list, a rule or a heading
    | :(?=//) | (?<=www)\.          # a bare address would become a link
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub finds mentions and issue numbers after it has undone escapes; a word joiner stops that.
_REFERENCE = re.compile(r"([@#])(?=\w)")
_OWN_COMMAND = re.compile(r"\\`(scalebench [a-z]+)\\`")


def escaped(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", " ".join(plain(text).split()))
    return _REFERENCE.sub(r"\1&NoBreak;", _NUMBERED.sub(r"\1\\\2", text))


def _advice(text: str) -> str:
    """The commands that it quotes stay code."""
    return _OWN_COMMAND.sub(r"`\1`", escaped(text))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{plain(text)}\n{fence}"


def _table(table: tables.Table) -> str:
    def shown(cell: tables.Cell, is_prose: bool) -> str:
        text = cell.text + (f" ({cell.aside})" if cell.aside else "")
        # A cell starts no list, so a negative figure keeps its bare sign.
        return escaped(text) if is_prose else escaped(text).replace("\\-", "-", 1)

    prose = [header in table.prose for header in table.headers]
    return tabulate(
        [list(map(shown, row, prose)) for row in table.rows],
        list(map(escaped, table.headers)),
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["left" if is_prose else "right" for is_prose in prose],
    )


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)


def _section(heading: str, *blocks: str) -> list[str]:
    return [f"### {escaped(heading)}", *blocks] if any(blocks) else []


def _document(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def report_markdown(report: Report) -> str:
    verdict, points = digest.verdict(report), digest.measured(report)
    blocks = [
        f"## {escaped(digest.title(report))}",
        " ".join([f"**{escaped(verdict.headline)}**", *map(escaped, verdict.details)]),
    ]
    if report.gate:
        blocks.append(f"**Gate: {report.gate.verdict}.** {escaped(report.gate.message)}")
    if points:
        blocks += [_table(tables.sizes(report)), escaped(" ".join(digest.method(report)))]
    for heading, said, failure in digest.failures(report):
        blocks += _section(heading, _fenced(said), _advice(failure.action))
    if explained := digest.explained(report):
        blocks += _section("Points of linearity lost", _table(tables.losses(explained)))
    if timed := [point for point in points if point.phases_s]:
        blocks += _section("Where the step goes", _table(tables.phases(timed)))
    if efficiency := tables.efficiency(report, points):
        blocks += _section("Use of the hardware", _table(efficiency))
    findings = (
        f"{number}. **{escaped(heading)}.** {escaped(finding.message)} {_advice(finding.action)}"
        for number, (heading, finding) in enumerate(headed_findings(report.findings), 1)
    )
    blocks += _section("Findings, most costly first", "\n".join(findings))
    blocks += _section("Notes", _bullets(report.notes))
    settings = _bullets(f"{name}: {value}" for name, value in digest.settings(report))
    blocks += _section("To reproduce it", _fenced(reproducing_command(report), "sh"), settings)
    return _document(blocks)


def comparison_markdown(comparison: Comparison) -> str:
    blocks = [f"## {escaped(humanize.series(comparison.labels))}"]
    blocks += [f"**Gate: {comparison.verdict}.**"] if comparison.verdict else []
    blocks += map(escaped, comparison.summary)
    differences = _table(tables.differences(comparison)) if comparison.differences else ""
    blocks += _section("What differs", digest.likeness(comparison), differences)
    if comparison.sizes:
        blocks += _section("Side by side", _table(tables.compared(comparison)))
    blocks += _section("Notes", _bullets(comparison.notes))
    blocks += _section("Runs", _bullets(f"{a}: {b}" for a, b in digest.compared_runs(comparison)))
    return _document(blocks)
