"""How far the Hugging Face Trainer's final rate can be believed.

Until transformers 5 it divides the samples of all planned steps by the time of the last call
alone, and that call's losses by all steps.
"""

import itertools
import re

from scalebench.logs.format import NUMBER

_KEYS = "train_loss|train_runtime|train_steps_per_second|loss|step|global_step|max_steps"
_PAIR = re.compile(rf"""\b({_KEYS})(?:['"]\s*:| +=)\s*['"]?({NUMBER})(?![\d:])""")
_START = re.compile(r"(?:Continuing|Resuming) training from .{0,40}?global step (\d{1,15})")
_PLANNED = re.compile(r"Total optimization steps = (\d[\d,]{0,18})")
_RESUMED = "Continuing training from checkpoint, will skip"
_MOST_LOSSES = 1_000_000
# Losses are logged to four places.
_LOSS_ROUNDING = 1e-4


class TrainerReport:
    def __init__(self) -> None:
        self._said: dict[str, float] = {}
        self._losses: list[float] = []
        self._steps: list[float] = []
        """Of each loss; only trainer_state.json has them."""
        self._start: int | None = None
        self._is_resumed = False

    def feed(self, block: str) -> None:
        if " training from " in block:
            self._is_resumed |= _RESUMED in block
            for start in _START.findall(block):
                self._start = int(start)
        for planned in _PLANNED.findall(block):
            self._said["max_steps"] = int(planned.replace(",", ""))
        if not any(word in block for word in ("learning_rate", "train_", '"step"')):
            return
        for key, number in _PAIR.findall(block):
            if key == "loss" and len(self._losses) < _MOST_LOSSES:
                self._losses.append(float(number))
            elif key == "step" and len(self._steps) == len(self._losses) - 1:
                self._steps.append(float(number))
            elif 0 <= float(number) < 1e15:
                self._said[key] = float(number)

    def share_trained(self, resumed_at: int | None) -> float | None:
        """Of the steps that the rate counts, the share that it timed. None if that is unknown."""
        said = self._said
        start = self._start if resumed_at is None else resumed_at
        if start is None and self._seems_resumed():
            start = self._start_by_losses()
            if start is None:
                return None
        counted = said.get("train_steps_per_second", 0) * said.get("train_runtime", 0)
        planned = said.get("max_steps") or said.get("global_step") or counted
        timed = (said.get("global_step") or planned) - (start or 0)
        if not planned or timed <= 0:
            return None if start else 1.0
        if counted and abs(counted - timed) < abs(counted - planned):
            return 1.0
        return min(1.0, timed / planned)

    def _seems_resumed(self) -> bool:
        """Else train_loss would be the mean of the logged losses."""
        mean = self._said.get("train_loss")
        if self._is_resumed or mean is None or not self._losses:
            return self._is_resumed
        if mean < 0.9 * min(self._losses):
            return True
        return bool(self._start_by_losses())

    def _start_by_losses(self) -> int | None:
        """The step after which the logged losses add up to train_loss times all steps."""
        steps, mean = self._steps, self._said.get("train_loss")
        is_whole = steps and steps[-1] == self._said.get("global_step")
        if not (mean and is_whole and len(steps) == len(self._losses)):
            return None
        starts = [0.0, *steps[:-1]]
        parts = [(b - a) * loss for a, b, loss in zip(starts, steps, self._losses, strict=True)]
        sums = zip(itertools.accumulate(reversed(parts)), reversed(starts), strict=True)
        error, start = min((abs(total - mean * steps[-1]), start) for total, start in sums)
        return int(start) if error <= _LOSS_ROUNDING * (steps[-1] - start) else None
