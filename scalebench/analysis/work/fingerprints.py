"""What launches trained, from their ranks' records, and whether two of them agree."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from scalebench.records import Built, Counted, Fingerprint, Finished, Inputs
from scalebench.results import Extent, Work
from scalebench.store.reading import TrialData

_MOST_RANKS = 8
_MOST_TENSORS_SHOWN = 4
# Lengths that vary must differ by this share, and by so many standard errors.
_LENGTH_TOLERANCE = 0.1
_STANDARD_ERRORS = 4


def work_of(launches: Sequence[TrialData]) -> Work | None:
    """Of the launches of one size. None unless each recorded a fingerprint, which logs do not."""
    firsts = [rank for launch in launches for rank in launch.ranks[:1]]
    if not firsts or not all(rank.first(Fingerprint) for rank in firsts):
        return None
    seen, built, steps = firsts[0].all(Fingerprint)[0], firsts[0].first(Built), firsts[0].steps
    ranks = [rank for launch in launches for rank in launch.ranks[:_MOST_RANKS]]
    batches = [inputs.tensors for rank in ranks for inputs in rank.all(Inputs)]
    by_rank = (each for rank in launches[0].ranks for each in rank.all(Fingerprint)[:1])
    counts = (done.flops_per_sample for rank in firsts for done in rank.all(Finished))
    samples = statistics.median(filter(None, steps["samples"])) if steps["samples"].any() else 0
    batch = float(samples) / (built.passes if built else 1) or None
    if counted := firsts[0].first(Counted):
        batch = counted.batch
    return Work(
        devices=launches[0].trial.devices,
        batch_per_pass=batch,
        parameter_shapes_sha256=seen.parameter_shapes_sha256,
        parameters=seen.parameters,
        parameters_on_all_ranks=sum(each.parameters or 0 for each in by_rank),
        frozen_parameters=seen.frozen_parameters,
        inputs=seen.inputs,
        extents=_extents(batches or [seen.inputs or ()]),
        precision=seen.precision,
        optimizer=seen.optimizer,
        flops_per_sample=tuple(filter(None, counts)),
    )


def _extents(batches: Sequence[Sequence[str]]) -> dict[str, Extent]:
    """By the kind of tensor and not by its place, since a batch may hold one for each sample."""
    seen = defaultdict(list)
    for batch in batches:
        lengths = defaultdict(list)
        for tensor in batch:
            dtype, _, rest = tensor.partition("[")
            shape = re.findall(r"\d+", rest)
            for axis, length in enumerate(shape):
                lengths[f"{len(shape)}-d {dtype}: axis {axis}"].append(int(length))
        for name, each in lengths.items():
            seen[f"{name}, least"].append(min(each))
            seen[f"{name}, most"].append(max(each))
    return {
        name: Extent(
            mean=statistics.fmean(each), deviation=statistics.pstdev(each), batches=len(each)
        )
        for name, each in seen.items()
    }


def same_parameters(first: Work, second: Work, may_shard: bool) -> bool | None:
    """A script may spread one model over its ranks, each of which then sees only its part."""
    if not (first.parameter_shapes_sha256 and second.parameter_shapes_sha256):
        return None
    if first.parameter_shapes_sha256 == second.parameter_shapes_sha256:
        return True
    few, many = sorted((first, second), key=lambda work: work.devices)
    if may_shard and few.devices < many.devices:
        whole, part = few.parameters or 0, many.parameters or 0
        # ZeRO-3 leaves its parameters empty between uses.
        if part == 0 or part < whole <= many.parameters_on_all_ranks:
            return None
    return False


def _extents_apart(first: Work, second: Work) -> Iterator[tuple[str, Extent, Extent]]:
    """One axis of each kind of tensor may follow the batch."""
    scale = first.devices / second.devices
    if first.batch_per_pass and second.batch_per_pass:
        scale = second.batch_per_pass / first.batch_per_pass
    batch_axes: dict[str, str] = {}
    for name in sorted(first.extents.keys() & second.extents.keys()):
        one, other = first.extents[name], second.extents[name]
        kind, axis = re.split("[:,]", name)[:2]
        if _is_near(one, other, 1.0):
            continue
        if not (_is_near(one, other, scale) and batch_axes.setdefault(kind, axis) == axis):
            yield name, one, other


def _is_near(one: Extent, other: Extent, scale: float) -> bool:
    gap = abs(one.mean * scale - other.mean)
    if one.deviation == other.deviation == 0:
        return gap < 0.5
    errors = (one.deviation * scale / one.batches**0.5, other.deviation / other.batches**0.5)
    least = _LENGTH_TOLERANCE * max(one.mean * scale, other.mean)
    return gap <= max(least, _STANDARD_ERRORS * math.hypot(*errors))


def _may_be_the_batch(first: Work, second: Work, one: Extent, other: Extent) -> bool:
    """Whether a length may differ only because the batch does, though not in proportion.

    Offsets have one entry more than the batch, a mask of pairs has it on two axes, and beside a
    tensor of a fixed size it may be the least or the most in only one of the two.
    """
    if not (first.batch_per_pass and second.batch_per_pass):
        return False
    change, batch_change = other.mean - one.mean, second.batch_per_pass - first.batch_per_pass
    gaps = (one.mean - first.batch_per_pass, other.mean - second.batch_per_pass)
    moves_with_it = change * batch_change > 0 and abs(change) <= abs(batch_change)
    return moves_with_it and any(abs(gap) <= 1 for gap in gaps)


def _same_types(first: Work, second: Work) -> bool:
    return first.extents.keys() == second.extents.keys()


def same_inputs(first: Work, second: Work) -> bool | None:
    if not (first.extents and second.extents):
        return None
    if not _same_types(first, second):
        return False
    apart = [(one, other) for _, one, other in _extents_apart(first, second)]
    for pair in apart:
        # A few batches cannot show whether the lengths vary by themselves.
        are_known = all(each.is_fixed or each.deviation for each in pair)
        if are_known and not _may_be_the_batch(first, second, *pair):
            return False
    return None if apart else True


def fixed_inputs_changed(first: Work, second: Work, varying: set[str]) -> bool:
    """For the launches of one sweep, where padded lengths shift with the batch and the seed."""
    if first.devices == second.devices and first.extents and second.extents:
        are_steady = all(e.is_fixed for work in (first, second) for e in work.extents.values())
        if are_steady and not _same_types(first, second):
            return True
    if not (first.batch_per_pass and second.batch_per_pass):
        return False
    return any(
        one.is_fixed and other.is_fixed and name not in varying
        for name, one, other in _extents_apart(first, second)
        if not _may_be_the_batch(first, second, one, other)
    )


def inputs_in_words(work: Work) -> str | None:
    if not work.inputs:
        return None
    text = ", ".join(work.inputs[:_MOST_TENSORS_SHOWN])
    if len(work.inputs) > _MOST_TENSORS_SHOWN:
        text += f" and {len(work.inputs) - _MOST_TENSORS_SHOWN} more"
    if lengths := [each.mean for each in work.extents.values() if each.deviation]:
        text += f", with a varying length of {max(lengths):.0f} on average"
    return text


def parameters_in_words(work: Work) -> str | None:
    if work.parameters is None or work.parameter_shapes_sha256 is None:
        return None
    return f"{work.parameters:,} (shapes {work.parameter_shapes_sha256[:8]})"
