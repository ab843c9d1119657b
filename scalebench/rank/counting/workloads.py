"""Counts a workload whose DataLoader batches in its own way, from what its model is fed."""

from collections.abc import Sequence

from msgspec.structs import replace

from scalebench.rank.counting.calls import arrays_in
from scalebench.rank.counting.evidence import counted
from scalebench.rank.counting.forwards import ForwardWatch
from scalebench.rank.counting.settling import Reading, Stated, settle
from scalebench.rank.counting.tallies import Batches, Drawn, Tally, tally_of
from scalebench.rank.feed import Batch
from scalebench.records import Candidate, Counted, Layout
from scalebench.records.layouts import Arrangement


class WorkloadCount:
    def __init__(self, asked: Stated, loader_batch: int | None) -> None:
        """`asked` is what the workload's context says, which its loader is free to ignore."""
        self._asked, self._loader_batch = asked, loader_batch
        self.forwards = ForwardWatch()
        self.forwards.keeps_inputs = self.forwards.keeps_excerpts = False
        self.forwards.search()
        self._tallies: dict[int, Tally] = {}
        self._guesses: list[int] = []

    def step_ended(self, index: int, batches: Sequence[Batch]) -> None:
        """`index` counts all the rank's steps, including those in which it only read."""
        if self.forwards.is_searching:
            self.forwards.end_search()
        sizes = [batch.samples for batch in batches]
        looks, drawn = Batches(), Drawn()
        if self._loader_batch:
            shapes = {tuple(t.shape) for t in arrays_in([batch.content for batch in batches])}
            looks, drawn = Batches(sizes, shapes), Drawn(sum(sizes), len(sizes))
        tally = tally_of(self.forwards.take(), looks, sizes[-1])
        if not tally.calls and set(sizes) == {self._asked.batch}:
            # No module was called, but the batch's shape and the context agree.
            drawn = Drawn(sum(sizes), len(sizes))
        # Replaying a batch is our own doing, and no sign of a second view.
        self._tallies[index] = tally._replace(backwards=len(sizes), drawn=drawn, repeats=0)
        self._guesses.append(sum(sizes))

    def _settle(self) -> Reading | list[Candidate]:
        tallies = list(self._tallies.values())
        if all(tally.calls for tally in tallies):
            count = settle(tallies, self._asked)
            if isinstance(count, Reading):
                return count
        return settle(tallies, None)

    @property
    def bears_out_guesses(self) -> bool:
        """Whether the batches' shapes count right, as the reader alone has nothing else."""
        count = self._settle()
        return isinstance(count, Reading) and count.samples == self._guesses

    def record(self, has_own_unit: bool) -> Counted:
        ranks = Arrangement(Layout(data=self._asked.ranks), [1.0], [1.0])
        result = counted(list(self._tallies.values()), self._settle(), ranks, 0)

        def spread(values: Sequence[float | None] | None) -> tuple[float | None, ...] | None:
            by_index = dict(zip(self._tallies, values or (), strict=False))
            return tuple(map(by_index.get, range(max(by_index) + 1))) if by_index else None

        tokens = None if has_own_unit else spread(result.tokens)
        return replace(result, samples=spread(result.samples), tokens=tokens)
