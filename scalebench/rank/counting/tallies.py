"""Reduces one update's calls, and the batches drawn for it, to a few numbers."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from scalebench.rank.counting.calls import Call, Shape


class Drawn(NamedTuple):
    """What the DataLoaders gave for one update."""

    samples: int = 0
    batches: int = 0
    beside: int = 0
    """Samples of other loaders that were read along with the training loader."""
    is_guess: bool = False
    """Whether no batch came, and the last update's count was repeated."""


class Batches(NamedTuple):
    """What the training loader's batches have looked like."""

    sizes: Collection[int] = ()
    """Empty if the loader leaves batching to the dataset or to the loop."""
    shapes: Collection[Shape] = ()
    sample_shapes: Collection[Shape] = ()


class Tally(NamedTuple):
    calls: int = 0
    passes: int = 0
    """Backward passes that reached those calls."""
    backwards: int = 0
    totals: tuple[int, int, int] = (0, 0, 0)
    """Over the calls: the first dimension, the second, and the list's items. 0 for none."""
    axis: int | None = None
    """Which of the totals is of samples, where that is known."""
    are_rows: bool = False
    """Whether the inputs are stacks of the loader's own samples."""
    whole: int = 0
    """The samples fed, if each call took one of the loader's batches whole."""
    repeats: int = 0
    tokens: int = 0
    is_data: bool = True
    adversarial: bool = False
    is_paired: bool = False
    """Whether another network was fed one batch of the same size, as a GAN's generator is."""
    drawn: Drawn = Drawn()

    def with_update(self, backwards: int, adversarial: bool, drawn: Drawn) -> "Tally":
        """By position, since `_replace` is slow enough to show in a short step."""
        calls, passes, _, *fed, _, is_paired, _ = self
        return Tally(calls, passes, backwards, *fed, adversarial, is_paired, drawn)  # type: ignore[arg-type,call-arg]

    @property
    def provisional(self) -> int:
        """For the progress line, until the count is settled; 0 unless it is plain."""
        if self.whole or not self.calls:
            return min(self.whole or self.drawn.samples, self.drawn.samples)
        is_plain = self.calls == self.passes and not (self.repeats or self.adversarial)
        return self.totals[self.axis] if is_plain and self.axis is not None else 0


def leading(calls: Sequence[Call]) -> list[Call]:
    """The calls of the module that was fed the most data; with no data, of the first called."""
    if len(calls) == 1:
        return list(calls)
    fed: dict[int, int] = {}
    for call in calls:
        if call.is_data:
            fed[call.owner] = fed.get(call.owner, 0) + math.prod(call.shape)
    if not fed:
        return [call for call in calls if call.owner == calls[0].owner]
    owner = max(fed, key=fed.__getitem__)
    return [call for call in calls if call.owner == owner and call.is_data]


def _are_rows(call: Call, batches: Batches) -> bool:
    return call.shape[1:] in batches.sample_shapes and not call.items


def _whole_size(call: Call, batches: Batches, latest: int) -> int:
    if not batches.sizes:
        return 0
    sizes = (call.shape[0],) if _are_rows(call, batches) else (call.items, *call.shape[:2])
    if latest in sizes:
        return latest
    if size := next((size for size in sizes if size in batches.sizes), 0):
        return size
    # A batch of an unknown class has no shapes to set against those of the call.
    return latest if call.shape in batches.shapes or not batches.shapes else 0


def _whole_samples(calls: Sequence[Call], batches: Batches, latest: int) -> int:
    """0 unless every call took a batch whole. `latest` is the size of the batch last used."""
    sizes = [_whole_size(call, batches, latest) for call in calls]
    return sum(sizes) if all(sizes) else 0


def _of_one_call(call: Call, batches: Batches, latest: int) -> Tally:
    """What `tally_of` would give, but sooner: most updates have one call."""
    shape, are_rows = call.shape, _are_rows(call, batches)
    totals = shape[0], shape[1] if len(shape) > 1 else 0, call.items
    axis = None if call.items else 0 if are_rows else call.axis
    whole = _whole_size(call, batches, latest)
    return Tally(1, 1, 0, totals, axis, are_rows, whole, 0, call.tokens, call.is_data)


def tally_of(calls: Sequence[Call], batches: Batches, latest: int = 0) -> Tally:
    if len(calls) == 1:
        return _of_one_call(calls[0], batches, latest)
    own = leading(calls)
    if not own:
        return Tally()
    first = own[0]
    others = [call for call in calls if call.owner != first.owner and call.is_data]
    are_rows = all(_are_rows(call, batches) for call in own)
    axis = 0 if are_rows else first.axis
    return Tally(
        calls=len(own),
        passes=len(
            {-n if call.backward is None else call.backward for n, call in enumerate(own, 1)}
        ),
        totals=(
            sum(call.shape[0] for call in own),
            sum(call.shape[1] for call in own if len(call.shape) > 1),
            sum(call.items for call in own),
        ),
        axis=None if first.items else axis,
        are_rows=are_rows,
        whole=_whole_samples(own, batches, latest),
        repeats=sum(call.is_repeat for call in own[1:]),
        tokens=sum(call.tokens for call in own),
        is_data=first.is_data,
        is_paired=[call.shape[0] for call in others] == [first.shape[0]],
    )
