"""Splits a trace of torch.profiler into a step's phases by torch's own spans, and none of ours."""

import json
from bisect import bisect_right
from pathlib import Path

from scalebench.rank.trace_totals import BEGIN

_SPANS = {"backward": "autograd::engine::evaluate_function", "optimizer": "Optimizer."}
Span = tuple[float, float]


def _span(event: dict) -> Span:
    return event["ts"], event["ts"] + event["dur"]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _holds(spans: list[Span], time: float) -> bool:
    before = bisect_right(spans, time, key=lambda span: span[0])
    return before > 0 and time <= spans[before - 1][1]


def seconds_by_phase(path: str, on_cpu: bool) -> dict[str, float]:
    """In all the profiled steps. A kernel belongs to the span in which the host launched it."""
    events = [e for e in json.loads(Path(path).read_text())["traceEvents"] if e.get("ph") == "X"]
    began = min(event["ts"] for event in events if event["name"] == BEGIN)
    events = [event for event in events if event["ts"] > began]
    on_host = [event for event in events if event.get("cat") in ("cpu_op", "user_annotation")]
    spans = {
        phase: _merged([_span(event) for event in on_host if event["name"].startswith(name)])
        for phase, name in _SPANS.items()
    }
    if on_cpu:
        work = [(event["ts"], _span(event)) for event in on_host]
    else:
        calls = (e for e in events if e.get("cat", "").endswith(("_runtime", "_driver")))
        launched = {call["args"].get("correlation"): call["ts"] for call in calls}
        work = [
            (launched.get(event["args"].get("correlation"), began), _span(event))
            for event in events
            if event.get("cat") in ("kernel", "gpu_memset") or "DtoD" in event["name"]
        ]
    by_phase: dict[str, list[Span]] = {"forward": [], "backward": [], "optimizer": []}
    for time, span in work:
        phase = next((phase for phase in spans if _holds(spans[phase], time)), "forward")
        by_phase[phase].append(span)
    return {
        phase: sum(end - start for start, end in _merged(own)) / 1e6
        for phase, own in by_phase.items()
    }
