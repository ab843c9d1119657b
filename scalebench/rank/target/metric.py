"""--metric: reads a script's score from what its ranks print."""

import math
import re
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from scalebench.errors import UsageError
from scalebench.launch.messages import printed_file
from scalebench.rank.runtime import Rank
from scalebench.records import Validated
from scalebench.settings.goal import Goal, metric_pattern


class PrintedScores:
    def __init__(self, rank: Rank, goal: Goal) -> None:
        self._rank, self._goal = rank, goal
        self._pattern = metric_pattern(rank.request.metric or "")
        # The file, and not sys.stdout, so that loggers and native code are heard too.
        self._printed = Path(rank.launch.scratch, printed_file(rank.index)).open("rb")  # noqa: SIM115
        self._new: dict[int, str] = {}
        self._last_match = self._last_line = ""
        self._has_scores = self._ranks_differ = self.has_reached = self.is_over = False

    def read(self, steps: int) -> None:
        """Takes what was printed since the last call as the score after so many steps."""
        if self.is_over:
            return
        for stream in (sys.stdout, sys.stderr):
            # The script may have closed it, or put an object of its own there.
            with suppress(ValueError, AttributeError):
                stream.flush()
        text = self._printed.read().decode(errors="replace")
        for line in filter(str.strip, text.splitlines()):
            self._last_line = line
            # Before the first step, a script echoes its settings or tries a few batches.
            if not (steps and (match := self._pattern.search(line)) and match["value"]):
                continue
            sign = "%" if re.match(" ?%", line[match.end("value") :]) else ""
            # A progress bar shows an old score again each time that it is drawn.
            if not ("\r" in text and match["value"] == self._last_match):
                self._new[steps] = match["value"] + sign
            self._last_match = match["value"]

    def agree(self, is_last: bool) -> bool:
        """All ranks call it together. Returns whether the target has been met."""
        by_step: dict[int, list[str]] = defaultdict(list)
        for printed in self._rank.group.gather(list(self._new.items()))[0]:
            for steps, text in printed:
                by_step[steps].append(text)
        self._new = {}
        for steps, texts in sorted(by_step.items()):
            if not self.has_reached:
                self._record(steps, texts)
        self.is_over = is_last or self.has_reached
        if is_last and not self._has_scores and self._rank.index == 0:
            raise UsageError(
                "--metric matched nothing that the script printed after its first step. "
                f"Its last line was: {self._last_line[:300] or '(none)'}",
                "Correct the pattern, or have the script print its score as it trains.",
            )
        return self.has_reached

    def _record(self, steps: int, texts: list[str]) -> None:
        if len(set(texts)) > 1 and not self._ranks_differ:
            self._ranks_differ = True
            self._rank.note(
                "The ranks print different scores, so their mean is taken. That is the whole "
                "validation set's score only if their shards are equal and have no padding."
            )
        mean = fmean(map(self._number, texts))
        score = mean if math.isfinite(mean) else None
        if self._rank.index == 0:
            self._rank.out.write(Validated(steps, score))
        self._has_scores, self.has_reached = True, self._goal.is_met(score)

    def _number(self, text: str) -> float:
        bare = text.strip().rstrip(".,;")
        try:
            value = float(bare.removesuffix("%"))
        except ValueError as error:
            message = f"The value group of --metric matched {text[:80]!r}, which is no number."
            raise UsageError(message, "Have it match the number alone.") from error
        if self._goal.is_loss or self._goal.value > 1:
            return value
        if bare.endswith("%"):
            return value / 100
        if value > 1:
            raise UsageError(
                f"The script printed an accuracy of {bare}, and the target is a fraction.",
                f"If it prints percent, give --target-accuracy {100 * self._goal.value:g}.",
            )
        return value
