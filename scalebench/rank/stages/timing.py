"""A rank's part in timing its reader by stage: when to sample, and what the samples add up to."""

import multiprocessing.queues
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from scalebench.rank.clock import Clock
from scalebench.rank.device import Device
from scalebench.rank.loaders import queued_batches
from scalebench.rank.nested_tensors import map_tensors, pinned
from scalebench.rank.runtime import Rank
from scalebench.rank.stages.sampler import AT_END, AT_START, OFF, Sampled, Sampler
from scalebench.records import COPYING, HAND_OVER, PINNING, Stage, Staged
from scalebench.store.files import Follower

# The least wait for data that can become a finding, as a share of the step.
_WAITING_SHARE = 0.05
_SHORTEST_S, _LONGEST_S = 0.5, 1.0
_BETWEEN_AGREEMENTS_S = 0.1


class StageTimer:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._sampler = Sampler(Path(rank.launch.scratch, f"stages-{rank.index}.jsonl"))
        self._follower = Follower(self._sampler.path, Sampled)
        self._first_dataset: int | None = None
        # One launch of each size is enough, and a variant's launch is only for its speed.
        trial = rank.trial
        is_plain = not (trial.repeat or trial.variant or trial.layout.readers)
        self._is_wanted = trial.task == "train" and is_plain
        self._sampler.switch(AT_START if self._is_wanted else OFF)

    def first_step_ended(self, loader: DataLoader[Any] | None) -> None:
        """What was read until now shows which stage grew, should the reader slow down later."""
        self._sampler.switch(OFF)
        self._first_dataset = None if loader is None else id(loader.dataset)

    def worth_s(self, clock: Clock) -> float:
        """How long to sample after the real window; 0 if no rank waited for data."""
        real = [step for step in clock.recent if step.window == "real"]
        wall_s = sum(step.wall_s for step in real)
        waits = sum(step.data_s + step.transfer_s for step in real) > _WAITING_SHARE * wall_s
        own_s = min(max(wall_s / 3, _SHORTEST_S), _LONGEST_S) if waits else 0.0
        return self._rank.group.most(own_s) if self._is_wanted else 0.0

    def measure(
        self, loader: DataLoader[Any] | None, batches: Iterator[Any], seconds: float, device: Device
    ) -> None:
        """Reads with no training. All ranks take as many batches, as a reader may synchronise."""
        rank, dataset = self._rank, None if loader is None else id(loader.dataset)
        ahead = 0 if loader is None else max(1, queued_batches(loader))
        sampled: list[Sampled] = []
        began_s, pulled, at_once, batch, is_over = time.monotonic(), 0, 1, None, False
        self._sampler.switch(AT_END)
        with _receiving() as received_s:
            while at_once:
                try:
                    for _ in range(0 if is_over else at_once):
                        batch = next(batches)
                        pulled += 1
                except StopIteration:
                    is_over = True
                except Exception as error:  # noqa: BLE001 - the job would never have read this far
                    rank.note(f"The reader failed after the measured steps: {error!r:.200}")
                    is_over = True
                rank.alive()
                sampled += self._follower.new_records()
                late = [each for each in sampled if (each.dataset, each.when) == (dataset, AT_END)]
                spent_s = time.monotonic() - began_s
                # A loader that fetches in its own way never gives a sample.
                is_futile = pulled > 4 * ahead
                is_enough = is_over or (spent_s >= seconds and (late or is_futile))
                more = 0 if is_enough else 1 + int(_BETWEEN_AGREEMENTS_S * pulled / spent_s)
                at_once = int(rank.group.most(min(more, pulled + 1) if more else 0))
        self._sampler.switch(OFF)
        if loader is None or not late:
            return
        per_batch = {HAND_OVER: sum(received_s) / max(1, len(received_s))}
        if device.where.type != "cpu" and batch is not None:
            per_batch |= _delivery_s(batch, device, loader.pin_memory)
        early = [s for s in sampled if (s.dataset, s.when) == (self._first_dataset, AT_START)]
        if early:
            rank.out.write(_summed(early, {}, at_start=True))
        rank.out.write(_summed(late, per_batch, at_start=False))


@contextmanager
def _receiving() -> Iterator[list[float]]:
    """The CPU time to take each batch from the workers' queue, which leaves out the wait for it."""
    queue: Any = multiprocessing.queues.Queue
    seconds, get = [], queue.get

    def timed(*args: Any, **kwargs: Any) -> Any:
        began_s = time.thread_time()
        item = get(*args, **kwargs)
        seconds.append(time.thread_time() - began_s)
        return item

    queue.get = timed
    try:
        yield seconds
    finally:
        queue.get = get


def _delivery_s(batch: Any, device: Device, pins: bool) -> dict[str, float]:
    """The second of two tries counts, as the first has the allocators find memory."""
    seconds = {}
    steps = {PINNING: pinned} if pins else {}
    for _ in range(2):
        moved = map_tensors(torch.Tensor.clone, batch)
        for name, step in {**steps, COPYING: device.put}.items():
            began_s = time.monotonic()
            moved = step(moved)
            device.synchronize()
            seconds[name] = time.monotonic() - began_s
    return seconds


def _summed(batches: Sequence[Sampled], in_rank_s: dict[str, float], at_start: bool) -> Staged:
    """`in_rank_s` is for one batch."""
    batches = [batch for batch in batches if not batch.is_first] or batches
    lines = [line for batch in batches for line in batch.lines]
    # The ticks share out a CPU time that is known exactly.
    ticked_s = sum(ticked_s for _, _, ticked_s, _ in lines)
    scale = sum(batch.main_cpu_s for batch in batches) / ticked_s if ticked_s else 0.0
    seconds: defaultdict[str, defaultdict[str | None, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for name, where, ticked_s, waited_s in lines:
        seconds[name][where] += scale * ticked_s + waited_s
    stages = [
        Stage(name, sum(by_line.values()), max(by_line, key=by_line.__getitem__))
        for name, by_line in seconds.items()
    ]
    unhindered_s = sum(stage.seconds for stage in stages)
    stages.append(Stage(HAND_OVER, sum(batch.sending_s for batch in batches)))
    stages += [Stage(name, s * len(batches), in_rank=True) for name, s in in_rank_s.items()]
    return Staged(
        at_start=at_start,
        samples=sum(batch.samples for batch in batches),
        stages=tuple(stage for stage in stages if stage.seconds > 0),
        wall_s=sum(batch.wall_s for batch in batches),
        unhindered_s=unhindered_s,
        cpu_s=sum(batch.cpu_s for batch in batches),
    )
