"""Counts one rank's samples step by step, for a job that may run for weeks or be killed."""

from collections.abc import Hashable, Sequence
from itertools import groupby

from msgspec.structs import replace

from scalebench.rank.counting.evidence import counted
from scalebench.rank.counting.settling import Reading, Stated, settle
from scalebench.rank.counting.tallies import Tally
from scalebench.records import Candidate, Counted, Layout
from scalebench.records.layouts import Arrangement

_SETTLED_BY = 256
# Which ranks share their samples is worked out when the run is read.
_ALONE = Arrangement(Layout(data=1), [1.0], [1.0])


def _kind(tally: Tally) -> Hashable:
    signs = tally.calls, tally.whole, tally.repeats, tally.calls > tally.passes, tally.adversarial
    return tally.axis, *map(bool, signs)


class _Rule:
    """The way to count that the first steps of some kind settle."""

    def __init__(self, stated: Stated | None) -> None:
        self._stated = stated
        self.tallies: list[Tally] = []
        self.count: Reading | list[Candidate] = []
        self.settled_by = 0

    def learn(self, tallies: Sequence[Tally], is_last: bool = False) -> bool:
        """Returns whether it has settled the count anew, which it does ever more rarely."""
        self.tallies += tallies[: _SETTLED_BY - len(self.tallies)]
        known = len(self.tallies)
        is_due = is_last or known >= min(_SETTLED_BY, 1.25 * self.settled_by)
        if known == self.settled_by or not is_due:
            return False
        self.count, self.settled_by = settle(self.tallies, self._stated), known
        return True

    def applied_to(self, tallies: Sequence[Tally]) -> Counted:
        count = self.count.of(tallies) if isinstance(self.count, Reading) else self.count
        return counted(tallies, count, _ALONE, 0)


class OngoingCount:
    """Steps of a kind that the first ones never were, as when a GAN's critic joins in, get a rule
    of their own."""

    def __init__(self, stated: Stated | None) -> None:
        self._stated = stated
        self._first = _Rule(stated)
        self._rules: dict[Hashable, _Rule] = {}

    @property
    def update(self) -> int | None:
        """The samples in the usual update."""
        count = self._first.count
        return count.candidate().update if isinstance(count, Reading) else None

    def revised(self, tallies: Sequence[Tally], is_last: bool) -> Counted | None:
        """Takes in new steps. Returns a better count of the first steps, if there is one."""
        first = self._first
        if not first.learn(tallies, is_last):
            return None
        self._rules = dict.fromkeys(map(_kind, first.tallies), first)
        result = first.applied_to(first.tallies)
        return replace(result, samples=result.samples or (None,) * first.settled_by)

    def count(self, tallies: Sequence[Tally]) -> tuple[list[float | None], list[float | None]]:
        """The samples and the tokens of steps that `revised` has taken in."""
        samples: list[float | None] = []
        tokens: list[float | None] = []
        for tally, group in groupby(tallies):
            alike, rule = list(group), self._first
            if rule.settled_by == _SETTLED_BY:
                rule = self._rules.setdefault(_kind(tally), _Rule(self._stated))
            if rule is not self._first:
                rule.learn(alike)
            result = rule.applied_to([tally])
            samples += (result.samples or (None,)) * len(alike)
            tokens += (result.tokens or (0,)) * len(alike)
        return samples, tokens
