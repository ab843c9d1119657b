"""Whether the device idles because the host issues kernels too slowly, or has waited for it."""

from collections.abc import Iterator
from typing import NamedTuple

from scalebench.analysis import stats
from scalebench.analysis.advice import sentence
from scalebench.analysis.findings.rules import NOTABLE, NOTABLE_UNCONFIRMED, Evidence, Seen, rule
from scalebench.analysis.profiles import profiled
from scalebench.records import HostLead, HostWaits
from scalebench.text import humanize
from scalebench.text.stack_frames import without_text

# A lead of one last kernel is none. A full launch queue holds more than this, though that may be
# a small share of a long step.
_NO_LEAD_S = 0.002
_MOST_LINES = 4


class _Idle(NamedTuple):
    """Shares of a measured step."""

    after_waits: float
    launching: float


def _idle_by_profile(size: Evidence) -> _Idle | None:
    """On the rank that idles least, since the others may only be waiting for it."""
    if (found := profiled(size.timings)) is None:
        return None
    timing, by_rank = found
    between_s = timing.mean_s("other") - timing.mean_s("validation")
    working_s = between_s + sum(map(timing.mean_s, ("forward", "backward", "optimizer")))
    shares = []
    for rank, totals in enumerate(by_rank):
        if totals.busy_s is None or totals.idle_s is None or totals.blocked_s is None:
            return None
        # The first bound leaves out the reader and the profiler's cost; the second, collectives.
        idle_s = min(working_s[rank] - totals.busy_s / totals.steps, totals.idle_s / totals.steps)
        # A host that did not wait would be that much further on with the kernels to come.
        after_waits_s = min(idle_s, totals.blocked_s / totals.steps)
        launching_s = idle_s - max(after_waits_s, between_s[rank])
        step_s = timing.mean_s("wall")[rank]
        shares.append((idle_s, _Idle(float(after_waits_s / step_s), float(launching_s / step_s))))
    return min(shares)[1]


def _lead(size: Evidence) -> HostLead | None:
    leads = [lead for data in size.launches for lead in data.all(HostLead)]
    in_passes_s = stats.mean(lead.in_passes_s for lead in leads)
    in_other_s = stats.mean(lead.in_other_s for lead in leads)
    return None if in_passes_s is None or in_other_s is None else HostLead(in_passes_s, in_other_s)


def _is_no_lead(size: Evidence, lead_s: float) -> bool:
    return lead_s <= min(_NO_LEAD_S, NOTABLE * (size.point.step_s or 0))


def _share(size: Evidence, *phases: str) -> float:
    seconds = [sum(real[f"{phase}_s"] for phase in phases) for real in size.reals]
    return float(size.share_of_step(seconds).min())  # type: ignore[arg-type]


def _waiting_lines(size: Evidence) -> list[str]:
    """Those that wait in most steps, in the order in which they first did."""
    seen = size.launches[0].all(HostWaits)
    lines = (line for waits in seen for line, n in waits.lines if n > max(1, waits.steps / 2))
    return list(dict.fromkeys(lines))


@rule("launch-bound")
def launch_bound(size: Evidence) -> Iterator[Seen]:
    idle, lead, cost = _idle_by_profile(size), _lead(size), None
    if idle:
        cost, is_bound = idle.launching, idle.launching >= NOTABLE_UNCONFIRMED
        evidence = f"the device idles between them for {humanize.percent(cost)} of the step."
    else:
        is_bound = lead is not None and _is_no_lead(size, lead.in_passes_s)
        is_bound = is_bound and _share(size, "forward", "backward") >= 0.5
        evidence = "each pass ends as soon as it has been issued. --profile times the gaps."
    if not is_bound:
        return
    advice = size.advice
    has_graphs = size.plan.device == "cuda" and size.point.wrapper != "FSDP"
    settings = ("compile", "cuda_graphs") if has_graphs else ("compile",)
    changes = [advice.change(name, True) for name in settings if not advice.now(name)]
    batch = "global_batch_size" if size.request.global_batch_size else "batch_size"
    changes.append(f"give each kernel more work by raising {advice.name(batch)}")
    message = f"The host cannot issue kernels as fast as the device runs them: {evidence}"
    yield Seen(message, sentence(*changes), cost=cost)


@rule("host-sync")
def host_sync(size: Evidence) -> Iterator[Seen]:
    idle, lead, lines = _idle_by_profile(size), _lead(size), _waiting_lines(size)
    if idle:
        cost, least, bound = idle.after_waits, NOTABLE, ""
    elif lines and lead and _is_no_lead(size, lead.in_other_s):
        # The clock cannot tell kernels from idle time within that phase.
        between = _share(size, "other") - _share(size, "validation")
        cost = min(between, lead.in_passes_s / float(size.timings[0].step_s.mean()))
        least, bound = NOTABLE_UNCONFIRMED, "up to "
    else:
        return
    if cost < least:
        return
    message = (
        "The host waits for the device in every step, and the device then idles for "
        f"{bound}{humanize.percent(cost)} of the step while the host catches up."
    )
    if others := [without_text(line) for line in lines[1:_MOST_LINES]]:
        message += f" It also waits at {'; '.join(others)}."
    action = (
        "Keep values on the device: add up loss.detach(), and call .item() only every 50 steps "
        "or so. Use torch.where in place of an `if` or a boolean index, copy from pinned memory "
        "with non_blocking=True, and drop torch.cuda.synchronize()."
    )
    yield Seen(message, action, cost=cost, where=next(iter(lines), None))
