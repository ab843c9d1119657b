"""Reduces a trace of torch.profiler, in Kineto's Chrome format, to its totals."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from scalebench.records import Kernel, Profiled

BEGIN, END = "scalebench: steps begin", "scalebench: steps are issued"
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_COLLECTIVE_KERNEL = re.compile(r"[nr]ccl|oneccl", re.I)
_COLLECTIVE_CALL = re.compile("c10d|record_param_comms")
_ALL_REDUCE = re.compile("all_?reduce|reduce_?scatter", re.I)
_BLOCKS = re.compile("Synchronize|Memcpy(WithStream)?$")
_LONGEST_NAME = 200


class _Event(NamedTuple):
    start_s: float
    end_s: float
    category: str
    name: str
    thread: Any
    correlation: int | None
    """What a kernel shares with the call that launched it."""


def totals(trace: dict[str, Any], steps: int, on_cpu: bool) -> Profiled:
    events = sorted(_events(trace), key=lambda event: (event.start_s, -event.end_s))
    marks = {e.name: e.start_s for e in events if e.category == "user_annotation"}
    on_host = [e for e in events if marks[BEGIN] <= e.start_s < marks[END]]
    # The device was idle at the first mark, and goes on after the second.
    on_device = [e for e in events if e.category in _ON_DEVICE and e.start_s >= marks[BEGIN]]
    wall_s = max([marks[END], *(event.end_s for event in on_device)]) - marks[BEGIN]
    gloo = [e for e in on_host if e.category == "user_annotation" and e.name.startswith("gloo:")]
    if on_cpu:
        work = _computing_operators(on_host)
        timed = [*_own_times(work), *map(_whole_time, gloo)]
        collectives = gloo
    else:
        kernels = [event for event in on_device if event.category == "kernel"]
        work = [kernel for kernel in kernels if not _COLLECTIVE_KERNEL.search(kernel.name)]
        timed = list(map(_whole_time, on_device))
        collectives = gloo + [each for each in kernels if _COLLECTIVE_KERNEL.search(each.name)]
    reductions = [event for event in collectives if _ALL_REDUCE.search(event.name)]
    busy_s, all_reduce_s = _covered_s(work), _covered_s(reductions)
    hidden_s = max(0.0, busy_s + all_reduce_s - _covered_s(work + reductions))
    sees_device = bool(work) and not on_cpu
    return Profiled(
        steps=steps,
        wall_s=wall_s,
        kernels=_by_name(timed),
        busy_s=busy_s if work else None,
        idle_s=wall_s - _covered_s(on_device + gloo) if sees_device else None,
        blocked_s=_covered_s(_waits(on_host, on_device)) if sees_device else None,
        all_reduce_s=all_reduce_s if reductions else None,
        hidden_s=hidden_s if reductions and work else None,
    )


def _events(trace: dict[str, Any]) -> Iterator[_Event]:
    spans = [event for event in trace["traceEvents"] if event.get("ph") == "X"]
    # Microseconds since 1970 have too many digits to be divided first.
    zero = min(span["ts"] for span in spans)
    for span in spans:
        start = span["ts"] - zero
        times_s = start / 1e6, (start + span["dur"]) / 1e6
        correlation = span.get("args", {}).get("correlation")
        yield _Event(*times_s, span.get("cat", ""), span["name"], span["tid"], correlation)


def _covered_s(events: Iterable[_Event]) -> float:
    covered_s = reached_s = 0.0
    for start_s, end_s in sorted(event[:2] for event in events):
        covered_s += max(0.0, end_s - max(start_s, reached_s))
        reached_s = max(reached_s, end_s)
    return covered_s


def _computing_operators(events: Sequence[_Event]) -> list[_Event]:
    """An operator that issues a collective may be waiting for it, so only its parts count."""
    operators = [event for event in events if event.category == "cpu_op"]
    issued_s = [each.start_s for each in operators if _COLLECTIVE_CALL.search(each.name)]
    return [
        each
        for each in operators
        if bisect_left(issued_s, each.start_s) == bisect_left(issued_s, each.end_s)
    ]


def _whole_time(event: _Event) -> tuple[str, float]:
    return event.name, event.end_s - event.start_s


def _own_times(operators: Sequence[_Event]) -> Iterator[tuple[str, float]]:
    own_s = [each.end_s - each.start_s for each in operators]
    callers: dict[Any, list[int]] = defaultdict(list)
    for number, each in enumerate(operators):
        stack = callers[each.thread]
        while stack and operators[stack[-1]].end_s <= each.start_s:
            stack.pop()
        if stack:
            own_s[stack[-1]] -= each.end_s - each.start_s
        stack.append(number)
    return ((each.name, max(0.0, time_s)) for each, time_s in zip(operators, own_s, strict=True))


def _by_name(timed: Iterable[tuple[str, float]]) -> tuple[Kernel, ...]:
    calls, times_s = Counter[str](), defaultdict[str, float](float)
    for name, time_s in timed:
        calls[name[:_LONGEST_NAME]] += 1
        times_s[name[:_LONGEST_NAME]] += time_s
    return tuple(Kernel(name, calls[name], times_s[name]) for name in calls)


def _waits(on_host: Sequence[_Event], on_device: Sequence[_Event]) -> list[_Event]:
    """In the threads that launch kernels. A copy of pageable memory blocks even if it is Async."""
    calls = [event for event in on_host if event.category.endswith(("_runtime", "_driver"))]
    launched = {event.correlation for event in on_device if event.category == "kernel"}
    pageable = {event.correlation for event in on_device if "Pageable" in event.name}
    threads = {call.thread for call in calls if call.correlation in launched}
    return [
        call
        for call in calls
        if call.thread in threads and (_BLOCKS.search(call.name) or call.correlation in pageable)
    ]
