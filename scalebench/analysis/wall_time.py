"""Where a watched job's wall time went, by epoch."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from scalebench.records import WINDOWS
from scalebench.records.watching import Began, Exited
from scalebench.results.watching import EpochTime
from scalebench.store.watched_reading import Start

_COLUMNS = {"checkpoints": "checkpoint_s", "evaluation": "validation_s", "data": "data_s"}
PARTS = ("training", "data", "evaluation", "checkpoints", "stalls")


def _parts_s(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Of each stretch. While one rank reads, evaluates or saves, the others wait for it."""
    left_s, parts = rows["wall_s"][0], {}
    for name, column in _COLUMNS.items():
        parts[name] = np.minimum(left_s, rows[column].max(axis=0))
        left_s = left_s - parts[name]
    # Such a wait is a stall to the rank that waits, and is counted already.
    delayed_s = (rows["stall_s"] + sum(rows[column] for column in _COLUMNS.values())).max(axis=0)
    parts["stalls"] = np.clip(delayed_s - sum(parts.values()), 0, left_s)
    parts["training"] = left_s - parts["stalls"]
    return {name: parts[name] * rows["steps"][0] for name in PARTS}


def _real(start: Start) -> np.ndarray:
    return start.steps[:, start.steps["window"][0] == WINDOWS.index("real")]


def _epochs(start: Start, before: int) -> Iterator[EpochTime]:
    rows = _real(start)
    if not rows.size:
        return
    epoch, steps = rows["epoch"][0], rows["steps"][0]
    firsts = np.append(0, np.flatnonzero((np.diff(epoch) != 0) & (steps[1:] == 1)) + 1)
    parts = _parts_s(rows)
    spent = {name: np.add.reduceat(seconds, firsts) for name, seconds in parts.items()}
    for name in ("evaluation", "checkpoints"):
        # What follows an epoch's last step is timed with the next one's first.
        spent[name][:-1] += parts[name][firsts[1:]]
        spent[name][1:] -= parts[name][firsts[1:]]
        if start.tails:
            spent[name][-1] += _parts_s(np.array(start.tails)[:, np.newaxis])[name][0]
    samples = np.add.reduceat(rows["samples"].sum(axis=0) * steps, firsts)
    counts = np.add.reduceat(steps, firsts)
    counts[0] += start.steps["steps"][0].sum() - steps.sum()
    lasts = np.append(firsts[1:], len(epoch)) - 1
    for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        spent_s = {name: max(0.0, float(seconds[index])) for name, seconds in spent.items()}
        wall_s = sum(spent_s.values())
        yield EpochTime(
            epoch=before + int(epoch[first]),
            last_epoch=before + int(epoch[last]),
            steps=int(counts[index]),
            wall_s=wall_s,
            fps=float(samples[index] / wall_s) if samples[index] > 0 else None,
            spent_s=spent_s,
        )


def _span_s(start: Start) -> tuple[float, float]:
    """From the command's start to its end, as far as the clock of the lead's host shows them."""
    process, watcher = start.lead.process, start.lead.watcher
    began_s, ended_s = process.began_s, float(start.steps["end_s"][0, -1])
    if local := [each for each in watcher.all(Began) if each.host == process.machine.host]:
        return local[0].at_s, max([ended_s, *(each.at_s for each in watcher.all(Exited))])
    return began_s, ended_s


def _hung_until_s(start: Start, following: Start | None) -> float | None:
    """When it was given up, if it ended in a hang. A job that exits with 0 was only quiet."""
    if all(map(start.went_on_after, start.hangs)):
        return None
    watcher, host = start.lead.watcher, start.lead.process.machine.host
    if following and following.lead.watcher == watcher:
        process = following.lead.process
        return process.began_s if process.machine.host == host else None
    return _span_s(start)[1] if any(each.code for each in watcher.all(Exited)) else None


def _with_stall(epoch: EpochTime, stall_s: float) -> EpochTime:
    wall_s = epoch.wall_s + stall_s
    spent_s = {**epoch.spent_s, "stalls": epoch.spent_s["stalls"] + stall_s}
    fps = epoch.fps and epoch.fps * epoch.wall_s / wall_s
    return replace(epoch, wall_s=wall_s, spent_s=spent_s, fps=fps)


def account(starts: Sequence[Start]) -> tuple[dict[str, float], list[EpochTime]]:
    """The whole and its epochs. The time that a restart takes is start-up."""
    spent_s = dict.fromkeys(("start_up", *PARTS, "shut_down"), 0.0)
    epochs: list[EpochTime] = []
    left_at_s: dict[object, tuple[float, float]] = {}
    for start, following in zip_longest(starts, starts[1:]):
        own = list(_epochs(start, epochs[-1].last_epoch if epochs else 0))
        real, clock = _real(start)[0], (start.lead.watcher, start.lead.process.machine.host)
        trained_s = start.steps["end_s"][0, -1] - real["wall_s"] @ real["steps"]
        began_s, ended_s = _span_s(start)
        spent_s["start_up"] += max(0.0, float(trained_s - left_at_s.get(clock, [began_s])[0]))
        if own and (until_s := _hung_until_s(start, following)):
            stall_s = until_s - trained_s - sum(epoch.wall_s for epoch in own)
            own[-1] = _with_stall(own[-1], max(0.0, float(stall_s)))
        left_at_s[clock] = trained_s + sum(epoch.wall_s for epoch in own), ended_s
        epochs += own
    for name in PARTS:
        spent_s[name] = sum(epoch.spent_s[name] for epoch in epochs)
    spent_s["shut_down"] = sum(max(0.0, float(end - left)) for left, end in left_at_s.values())
    return spent_s, epochs
