"""What the user names as a link: a preset, a speed, a run of `comm`, or nccl-tests' output."""

import os
from pathlib import Path

from scalebench.analysis.comm import summarise_links
from scalebench.analysis.links import comm_rows
from scalebench.analysis.measured_links import LEAST_BYTES, fitted_link
from scalebench.errors import UsageError
from scalebench.link_model import PRESETS, Link, Network, at_speed
from scalebench.logs import nccl_tests
from scalebench.results import CommRow
from scalebench.settings import parsing
from scalebench.store.reading import read_run
from scalebench.text import humanize


def network_from(
    inside: str, between: str | None, per_node: int, flags: tuple[str, str]
) -> Network:
    """A measurement that has sizes within a node and across nodes gives both links."""
    first, *others = _links(inside, flags[0])
    if between is None:
        return Network(first, next(iter(others), None), per_node)
    return Network(first, _links(between, flags[1])[-1], per_node)


def link_from(given: str, flag: str) -> Link:
    return _links(given, flag)[0]


def _links(given: str, flag: str) -> list[Link]:
    """One, or the link within a node and then that between nodes."""
    if preset := PRESETS.get(given.strip().lower().replace("_", "-")):
        return [preset]
    if os.path.exists(path := os.path.expanduser(given)):
        return _measured(Path(path), flag)
    if given.strip()[:1].isdigit():
        return [at_speed(given.strip(), parsing.bytes_per_s(given, flag))]
    raise UsageError(
        f"{flag} {given} is not a preset, a speed or a file.",
        "Give a speed such as 10Gbit or 12.5GB/s, a run of `scalebench comm`, the output of "
        f"nccl-tests' all_reduce_perf, or one of the presets {humanize.series(list(PRESETS))}.",
    )


def _measured(path: Path, flag: str) -> list[Link]:
    rows, across, is_ring = _timed(path, flag)
    if any(row.wrong for row in rows):
        message = f"The collectives in {path} gave wrong results, so their times mean nothing."
        raise UsageError(message, "Mend the link, and measure it again.")
    links = [
        fitted_link(path.name, [r for r in rows if (r.devices in across) == spans], spans, is_ring)
        for spans in (False, True)
    ]
    if not any(links):
        raise UsageError(
            f"{path} holds no all-reduce of {humanize.size(LEAST_BYTES)} or more among two devices "
            "or more, so it does not show the link's bandwidth.",
            "Measure one with `scalebench comm`, or with all_reduce_perf -b 8 -e 256M -f 2.",
        )
    return list(filter(None, links))


def _timed(path: Path, flag: str) -> tuple[list[CommRow], set[int], bool]:
    """The rows, the device counts that cross nodes, and whether the backend was gloo."""
    if path.is_dir() and (run := read_run(path)).request.job.kind == "collectives":
        report = summarise_links(run)
        across = {size.devices for size in report.sizes if (size.nodes or 1) > 1}
        is_gloo = run.header.command == "comm" and bool(
            report.plan and report.plan.backend == "gloo"
        )
        return list(report.rows), across, is_gloo
    if not nccl_tests.is_nccl_test(path):
        raise UsageError(
            f"{flag} {path} is neither a run of `scalebench comm` nor the output of nccl-tests.",
            "Name one of those, a speed such as 10Gbit, or a preset such as nvswitch-h100.",
        )
    tests = nccl_tests.read_nccl_tests(path, None, None)
    rows = comm_rows((test.devices, row) for test in tests for row in test.rows)
    return rows, {test.devices for test in tests if (test.nodes or 1) > 1}, False
