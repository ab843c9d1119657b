"""--profile: a few more steps under torch.profiler, once every figure has been recorded."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from torch.profiler import ProfilerActivity, profile, record_function

from scalebench.rank import trace_totals
from scalebench.rank.runtime import Rank
from scalebench.rank.specs import Driver, Spec, spec
from scalebench.records import Finished, Profiling
from scalebench.settings.masking import masked_text
from scalebench.store import layout
from scalebench.store.files import append_bytes

_WINDOW_S = 0.5
_FEWEST_STEPS, _MOST_STEPS = 3, 10
_SETTLING_STEPS = 2


def is_wanted(rank: Rank) -> bool:
    is_first = rank.trial.task == "train" and rank.trial.repeat == 0
    return rank.request.profile and is_first and not rank.launch.is_emulated


def specs(rank: Rank, driver: Driver, finished: Finished) -> Iterator[Spec]:
    """They come last, as the profiler may leave hooks behind that slow later steps."""
    rank.out.write(Profiling(finished))
    # No rank goes on until all have written that, so no failure from here on can cost a figure.
    step_s = rank.group.most(fmean(step.wall_s for step in list(driver.clock.recent)[-2:]))
    steps = max(_FEWEST_STEPS, round(_WINDOW_S / max(step_s, _WINDOW_S / _MOST_STEPS)))
    with driver.watching_waits():
        yield spec("between", _SETTLING_STEPS)
    on_cpu = rank.plan.device == "cpu"
    with profile(activities=[ProfilerActivity.CPU] if on_cpu else None) as profiler:
        # The first step pays for the profiler's start, and brings the ranks into step again.
        yield spec("between", 1)
        driver.clock.restart()
        _mark(trace_totals.BEGIN)
        yield spec("profiled", steps)
        _mark(trace_totals.END)
        driver.clock.restart()
    rank.alive()
    exported = Path(rank.launch.scratch, f"trace-{rank.index}.json")
    profiler.export_chrome_trace(str(exported))
    trace = read_trace(exported)
    exported.unlink()
    stored = layout.rank_trace(Path(rank.launch.folder), rank.index)
    append_bytes(stored, msgspec.json.encode(trace))
    rank.out.write(trace_totals.totals(trace, steps, on_cpu))


def _mark(name: str) -> None:
    """Not a span around the steps: a script's step ends inside its optimizer's own span."""
    with record_function(name):
        pass


def read_trace(path: Path) -> dict[str, Any]:
    """With secrets masked wherever the job's own text can stand."""
    # Some releases of torch write an empty argument as no value at all.
    text = re.sub(r'": (?=[,}])', '": null', path.read_text(errors="replace"))
    whole = json.loads(text, strict=False)
    kept = ("schemaVersion", "deviceProperties", "distributedInfo", "baseTimeNanoseconds")
    for event in whole["traceEvents"]:
        if event.get("cat", "").endswith("user_annotation"):
            event["name"] = masked_text(event["name"])
    return {key: whole[key] for key in (*kept, "traceEvents") if key in whole}
