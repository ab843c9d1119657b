"""The range of an emulated size's figures, and what the report says of how they came about."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.launch_noise import fps_noise
from scalebench.errors import UsageError
from scalebench.link_model import allowance
from scalebench.records import Built, Emulated
from scalebench.results import Point, Report
from scalebench.settings.plan import Plan
from scalebench.store.reading import TrialData
from scalebench.text import humanize

METHOD_ERROR = 0.04
"""How far emulating may be off with everything known. It is assumed: one rank cannot show it."""


def _doubts_s(
    point: Point, launch: TrialData, baseline: Point, plan: Plan
) -> dict[str, tuple[float, float]]:
    """By cause, how much shorter a step may be, and how much longer."""
    seen, added, built = launch.ranks[0].first(Emulated), launch.added, launch.built
    assert point.step_s and seen and added and built
    gain_s = seen.link_s - seen.fastest_link_s
    if point.linearity and not baseline.emulated:
        # A faster link gains nothing where backward hides the exchange.
        gain_s = min(gain_s, max(0.0, 1 - point.linearity) * point.step_s)
    unread = plan.on_first_node(point.devices) / seen.readers - 1
    wait_s = float(launch.window("real")["data_s"].mean()) if built.loader.kind != "pool" else 0.0
    fitted_s, least_s, most_s = added.allowance_s
    # The lag is itself estimated from so many steps: this is about two standard errors.
    lag_margin_s = added.lag_s * min(1.0, 2 / math.sqrt((point.steps or 1) * point.launches))
    return {
        "communication": (gain_s, seen.slowest_link_s - seen.link_s),
        # Readers that were not run would at worst take turns with those that were.
        "reader": (0.0, unread * wait_s),
        "straggler": (lag_margin_s, max(lag_margin_s, added.most_lag_s - added.lag_s)),
        "contention": (fitted_s - least_s, most_s - fitted_s),
    }


def with_range(point: Point, launches: Sequence[TrialData], baseline: Point, plan: Plan) -> Point:
    """Its intervals take in all that is not known of the devices that were not there."""
    if not (point.emulated and point.fps and point.step_s):
        return point
    each = [_doubts_s(point, launch, baseline, plan) for launch in launches]
    doubts = {cause: np.mean([d[cause] for d in each], axis=0) / point.step_s for cause in each[0]}
    shorter, longer = map(float, sum(doubts.values(), np.zeros(2)))

    def around(value: float, *noises: float) -> tuple[float, float]:
        noise = math.exp(math.hypot(METHOD_ERROR, *noises))
        return value / (1 + longer) / noise, value / (1 - min(shorter, 0.99)) * noise

    lost_intervals = point.lost_intervals and dict(point.lost_intervals)
    for cause, (less, more) in doubts.items():
        if lost_intervals and (bounds := lost_intervals.get(cause)):
            low = min(bounds[0], max(0.0, (bounds[0] - less) / (1 - min(less, 0.99))))
            lost_intervals[cause] = float(low), float((bounds[1] + more) / (1 + more))
    unresolved = point.unresolved
    lag_bounds = (lost_intervals or {}).get("straggler")
    if lag_bounds and lag_bounds[0] <= 0 and "straggler" not in unresolved:
        unresolved += ("straggler",)
    linearity_interval = None
    if point.linearity and point.devices != baseline.devices:
        if baseline.emulated and baseline.fps and baseline.fps_interval:
            low, high = around(point.linearity * baseline.fps, fps_noise(point))
            linearity_interval = low / baseline.fps_interval[1], high / baseline.fps_interval[0]
        else:
            linearity_interval = around(point.linearity, fps_noise(point), fps_noise(baseline))
    return replace(
        point,
        fps_interval=around(point.fps, fps_noise(point)),
        linearity_interval=linearity_interval,
        # The wait that was added for the slowest rank has evened its steps out.
        fps_spread=None,
        lost_intervals=lost_intervals,
        unresolved=unresolved,
    )


def real_part(report: Report) -> tuple[Report, list[str]]:
    """What a prediction may rest on, and a note on what it leaves out."""
    sizes = [point.devices for point in report.points if point.emulated]
    if not sizes:
        return report, []
    remedy = "To estimate other sizes on its link, run it again with those in --gpus."
    if len(sizes) == len(report.points):
        message = f"Every size of {report.folder} was emulated, so there is none to predict from."
        raise UsageError(message, remedy)
    real = replace(
        report,
        points=tuple(point for point in report.points if not point.emulated),
        findings=tuple(finding for finding in report.findings if not finding.emulated),
    )
    only = f"The run only emulated {humanize.series(sizes)} devices"
    return real, [f"{only}, so those figures and its link are left out. {remedy}"]


def notes(plan: Plan, launches: Sequence[TrialData]) -> list[str]:
    """`launches` are those that finished, smallest first."""
    if plan.network is None:
        return []
    if not plan.emulates(plan.sizes[-1]):
        return ["Every size fits the visible devices, so none was emulated."]
    emulated = [(each, seen) for each in launches if (seen := each.ranks[0].first(Emulated))]
    if not emulated:
        return []
    (launch, seen), network = emulated[-1], plan.network
    devices, built = launch.trial.devices, launch.ranks[0].all(Built)[0]
    link = network.inside.name
    if devices > network.per_node:
        link += f" within nodes of {network.per_node}, and between them {network.across.name}"
    span = f"{humanize.duration(seen.fastest_link_s)} to {humanize.duration(seen.slowest_link_s)}"
    said = [
        f"The emulated link is {link}. At {devices} devices a step's collectives take "
        f"{humanize.duration(seen.link_s)} on it, and {span} on other machines with such a link."
    ]
    if network.is_guess(devices):
        said.append("The link between nodes is a guess: give yours with --emulate-between.")
    if seen.readers > 1:
        said.append(
            f"{seen.readers} ranks' readers ran at once, so this host's cores and disk are assumed"
            + (" for each node by itself." if devices > network.per_node else ".")
        )
    elif built.loader.kind == "none":
        said.append("The script has no DataLoader, so the other ranks' reading was not emulated.")
    if plan.device == "cpu":
        said.append(
            "Each emulated CPU rank is taken to have cores of its own. The allowance for what "
            "accelerators lose to NCCL, power and heat is not applied to CPU ranks."
        )
    else:
        added = allowance(devices)
        said.append(
            f"What NCCL, power and heat take from a card cannot be emulated. At {devices} devices "
            f"an allowance of {humanize.percent(added.share)} of the step ("
            f"{humanize.percent(added.low)} to {humanize.percent(added.high)}) stands for it, as "
            f"contention. It was fitted on {added.fitted_on}."
        )
    return said
