"""The score that a run trains to, and the settings that go with it."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from scalebench.errors import UsageError
from scalebench.settings.declarations import LONGEST_S, Settings, flag
from scalebench.settings.request import Request

DEFAULT_MAX_EPOCHS = 100
_NEED_A_GOAL = ("max_epochs", "lr_scaling", "validate_every", "metric")
_METRIC_EXAMPLE = r"For example: --metric 'val_acc (?P<value>\S+)'"


class Goal(NamedTuple):
    value: float
    is_loss: bool
    max_epochs: int

    def gain(self, score: float, over: float) -> float:
        """How much better the first is."""
        return over - score if self.is_loss else score - over

    def is_met(self, score: float | None) -> bool:
        if score is None:
            return False
        # In float32, 0.9 is a little less than 0.9.
        return self.gain(score, self.value) >= 0 or math.isclose(score, self.value, rel_tol=1e-7)

    def best(self, scores: Iterable[float | None]) -> float | None:
        known = [score for score in scores if score is not None and math.isfinite(score)]
        return max(known, key=lambda score: self.gain(score, 0), default=None)

    @property
    def score_name(self) -> str:
        return "loss" if self.is_loss else "accuracy"

    def __str__(self) -> str:
        return f"a loss of {self.value:g}" if self.is_loss else f"{self.value:g}"


def goal_of(settings: Settings) -> Goal | None:
    if not (value := settings.target_accuracy or settings.target_loss):
        return None
    return Goal(value, bool(settings.target_loss), settings.max_epochs or DEFAULT_MAX_EPOCHS)


def default_time_budget(settings: Settings) -> float:
    """Training to a target takes as long as it takes."""
    return LONGEST_S if goal_of(settings) else Settings().time_budget


def metric_pattern(text: str) -> re.Pattern[str]:
    try:
        # Other languages write a named group with no P.
        pattern = re.compile(re.sub(r"\(\?<(?=\w+>)", "(?P<", text))
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"--metric is no regular expression: {error}.", _METRIC_EXAMPLE) from error
    if "value" not in pattern.groupindex:
        raise UsageError("--metric needs a group named value.", _METRIC_EXAMPLE)
    return pattern


def check_goal(request: Request) -> None:
    if goal_of(request) is None:
        for name in _NEED_A_GOAL:
            if getattr(request, name) != getattr(Settings(), name):
                message = f"{flag(name)} is for training to a target."
                raise UsageError(message, "Add --target-accuracy or --target-loss.")
        return
    for name in ("steps", "epochs"):
        if getattr(request, name):
            message = f"{flag(name)} does not work with a target, which decides how long to train."
            raise UsageError(message, "Drop it; --max-epochs sets a limit.")
    if request.emulate is not None:
        message = "Emulated devices do not train the real model, so they cannot reach a target."
        raise UsageError(message, "Drop --emulate, or the target.")
    if request.job.kind == "script":
        if request.metric is None:
            message = "A script's score is read from what it prints, so a target needs --metric."
            raise UsageError(message, _METRIC_EXAMPLE)
        metric_pattern(request.metric)
