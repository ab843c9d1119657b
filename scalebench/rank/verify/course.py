"""How far `verify` follows a script: its first updates as they come, then epochs cut short.

Faults begin after some updates or after some epochs, and a real epoch is too long to wait for.
"""

from typing import Literal, NamedTuple

UPDATES = 200
FEWEST_UPDATES = 4
PHASE_S = 15.0
"""The time for either of the two phases."""
_EPOCHS = 20
_UPDATES_PER_SHORT_EPOCH = 2
# A script that has not begun another epoch by then does not go by its loader's end.
_PATIENCE = 8

Order = Literal["go on", "cut", "stop"]


class Followed(NamedTuple):
    """What N ranks did, for one device to do the same."""

    global_batch: int
    uncut: int
    updates: int


def is_mark(updates: int) -> bool:
    """Every update at first, and then ever fewer: never more than an eighth of the way apart."""
    return updates % (1 << max(0, updates.bit_length() - 4)) == 0


class Course:
    def __init__(self, steps: int | None, like: Followed | None = None) -> None:
        self._steps, self._like = steps, like
        self.uncut: int | None = None
        """The updates before the first cut, once that has come."""
        self._cut_s = 0.0
        self._epoch = self._epoch_began = 0

    def is_due(self, updates: int) -> bool:
        """Whether the ranks confer after this update."""
        return is_mark(updates) or self.uncut is not None or updates == self._most_uncut

    @property
    def _most_uncut(self) -> int:
        return self._like.uncut if self._like else self._steps or UPDATES

    def after(self, updates: int, epoch: int, elapsed_s: float, epochs: int | None = None) -> Order:
        """`epochs` is the most that the script can be led through, if there is such a limit."""
        is_timed = not self._like and updates >= FEWEST_UPDATES
        if self._like and updates >= self._like.updates:
            return "stop"
        if self.uncut is None:
            is_late = is_timed and not self._steps and elapsed_s > PHASE_S
            if updates < self._most_uncut and not is_late:
                return "go on"
            self.uncut, self._cut_s, self._epoch = updates, elapsed_s, epoch
            self._epoch_began = updates - _UPDATES_PER_SHORT_EPOCH
        elif epoch > self._epoch:
            self._epoch, self._epoch_began = epoch, updates - 1
        done = updates - self._epoch_began
        is_late = is_timed and epoch > 1 and elapsed_s > self._cut_s + PHASE_S
        last_epoch = _EPOCHS if epochs is None else epochs
        if done < _UPDATES_PER_SHORT_EPOCH:
            # An epoch of one update ends by itself.
            return "stop" if epoch > last_epoch else "go on"
        return "stop" if epoch >= last_epoch or is_late or done > _PATIENCE else "cut"
