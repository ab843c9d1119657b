"""Every rank's steps in the Trace Event JSON format: a process per launch, a thread per rank."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from scalebench.analysis.alignment import aligned_steps
from scalebench.records import PHASES, WINDOWS
from scalebench.settings.plan import Plan, Trial
from scalebench.store.reading import RunData
from scalebench.store.steps import as_count
from scalebench.text import humanize

MOST_DETAILED_STEPS = 250_000
"""With their phases, more steps than this make a file too large for a browser's tab."""

Event = dict[str, Any]


def count_steps(run: RunData, every_window: bool) -> int:
    ranks = (rank for data in run.trials.values() for rank in data.ranks)
    return sum(len(rank.steps if every_window else rank.window("real")) for rank in ranks)


def trace_chunks(run: RunData, every_window: bool, with_phases: bool) -> Iterator[bytes]:
    """A rank at a time, so that the whole file is never in memory."""
    plan = run.setup.plan if run.setup else Plan()
    yield b'{"displayTimeUnit":"ms","traceEvents":[\n'
    separator, tid = b"", len(run.trials)
    for pid, trial in enumerate(sorted(run.trials, key=lambda t: (t.devices, t.repeat)), 1):
        events = _names("process", _launch_name(trial, plan), {"pid": pid, "tid": pid}, pid)
        for rank, steps in enumerate(aligned_steps(run.trials[trial], plan, every_window)):
            if not len(steps):
                continue
            # Perfetto takes thread ids to be the system's, so none is 0 or used twice.
            tid += 1
            track = {"pid": pid, "tid": tid}
            node = f", node {plan.node_of(rank)}" if plan.nodes_for(trial.devices) > 1 else ""
            events += _names("thread", f"rank {rank}{node}", track, rank)
            events += _slices(steps, track, with_phases)
            yield separator + msgspec.json.encode(events)[1:-1]
            separator, events = b",\n", []
    yield b"\n]}\n"


def _launch_name(trial: Trial, plan: Plan) -> str:
    batch = f" at batch {dict(trial.variant)['batch_size']}" if trial.task == "reference" else ""
    devices = humanize.devices(trial.devices, plan.emulates(trial.devices))
    return f"{devices}{batch}, launch {trial.repeat + 1}"


def _names(kind: str, name: str, track: Event, place: int) -> list[Event]:
    return [
        {"ph": "M", "name": f"{kind}_name", **track, "args": {"name": name}},
        {"ph": "M", "name": f"{kind}_sort_index", **track, "args": {"sort_index": place}},
    ]


def _slices(steps: np.ndarray, track: Event, with_phases: bool) -> Iterator[Event]:
    lengths_s = np.column_stack([np.zeros(len(steps)), *(steps[f"{p}_s"] for p in PHASES)])
    edges_s = (steps["end_s"] - steps["wall_s"])[:, None] + np.cumsum(lengths_s, axis=1)
    # Whole microseconds that never run backward: slices must nest, and rounding could cross them.
    edges = np.maximum.accumulate(np.rint(edges_s * 1e6).astype(int).ravel()).reshape(edges_s.shape)
    numbers = dict.fromkeys(WINDOWS, 0)
    facts = steps[["window", "epoch", "samples", "loss"]].tolist()
    for (index, epoch, samples, loss), marks in zip(facts, edges.tolist(), strict=True):
        window = WINDOWS[index]
        numbers[window] += 1
        args = {"step": numbers[window], "epoch": int(epoch), "samples": as_count(samples)}
        name = "step" if window == "real" else f"{window} step"
        yield _slice(name, marks[0], marks[-1], track) | {
            "args": args | ({} if math.isnan(loss) else {"loss": loss})
        }
        for phase, start, end in zip(PHASES if with_phases else (), marks, marks[1:], strict=False):
            if end > start:
                yield _slice(phase, start, end, track)


def _slice(name: str, start_us: int, end_us: int, track: Event) -> Event:
    return {"ph": "X", "name": name, **track, "ts": start_us, "dur": end_us - start_us}
