"""A comparison's answer in sentences: the work, the speed, the cost, and then the gate."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from scalebench.analysis.stats import is_too_wide
from scalebench.analysis.work.likeness import Likeness
from scalebench.results import Comparison, Entry, Interval, Place
from scalebench.text import humanize

_VOUCH = "If it is the same, say so with --same-work."


def sentences(comparison: Comparison, likenesses: Sequence[Likeness]) -> tuple[str, ...]:
    """`likenesses` has one for each run after the baseline."""
    others = list(enumerate(likenesses, 1))
    said = [text for run, alike in others if (text := _work(comparison, run, alike))]
    if said and comparison.verdict:
        said.append("The gate judges FPS alone, whatever the work.")
    said += [_speed(comparison, run, alike) for run, alike in others]
    speeds = comparison.by_speed
    if len(speeds) > 2 or len({place.devices for place in speeds}) > 1:
        said.append(_ranking(comparison, "Fastest", speeds))
    said += _cost(comparison)
    if comparison.verdict:
        said.append(_gate(comparison))
    return tuple(said)


def _work(comparison: Comparison, run: int, alike: Likeness) -> str | None:
    pair = f"{comparison.labels[0]} and {comparison.labels[run]}"
    if alike.differing:
        lead = "The work changed" if comparison.verdict else "This is unlike work, with no winner"
        return f"{lead}: {pair} differ in {humanize.series(alike.differing)}."
    if alike.doubts:
        why = "; ".join(alike.doubts)
        return f"The work may have changed between {pair}, so no winner is named: {why}. {_VOUCH}"
    return None


def _times(ratio: float, bounds: Interval | None, what: str) -> str:
    text = f"{ratio:.2f} times {what}"
    if is_too_wide(ratio, bounds):
        return f"{text} (too uncertain for a range)"
    return f"{text} ({bounds[0]:.2f} to {bounds[1]:.2f})" if bounds else text


def _speed(comparison: Comparison, run: int, alike: Likeness) -> str:
    first, label = comparison.labels[0], comparison.labels[run]
    shared = [size for size in comparison.sizes if size.runs[run].ratio]
    sound = [size for size in shared if size.runs[0].is_sound and size.runs[run].is_sound]
    if not shared:
        return f"{label} and {first} have comparable FPS at no common size."
    size = (sound or shared)[-1]
    ratio, bounds = size.runs[run].ratio or 0, size.runs[run].ratio_interval
    times = _times(ratio, bounds, f"the FPS of {first}")
    text = f"At {humanize.devices(size.devices)}, {label} has {times}"
    if size.runs[0].emulated or size.runs[run].emulated:
        return f"{text}. That rests on emulated figures, so no winner is named."
    if not alike.is_same:
        return f"{text}."
    if not sound:
        return f"{text}. One of them did not train soundly there, so no winner is named."
    if bounds is None:
        return f"{text}. With no interval, that may be chance."
    if bounds[0] <= 1 <= bounds[1]:
        return f"{text}: no difference beyond the noise."
    return f"{text}: it is {'faster' if bounds[0] > 1 else 'slower'}."


def _cost(comparison: Comparison) -> Iterator[str]:
    if not comparison.by_cost:
        return
    best, second = comparison.by_cost[:2]
    cheap, dear = comparison.labels[best.run], comparison.labels[second.run]
    bounds = second.ratio_interval
    if bounds is None:
        lead = "With no interval, a difference in cost may be chance"
    elif bounds[0] <= 1 <= bounds[1]:
        lead = "For the same training there is no difference in cost beyond the noise"
    else:
        lead = f"For the same training, {cheap} is cheaper"
    yield (
        f"{lead}: a million {comparison.unit} cost {humanize.number(best.value)} on {cheap} at "
        f"{humanize.devices(best.devices)}, and {humanize.number(second.value)} on {dear} at "
        f"{humanize.devices(second.devices)}, {_times(second.ratio, bounds, 'as much')}."
    )
    if len(comparison.by_cost) > 2:
        yield _ranking(comparison, "Cheapest", comparison.by_cost)


def _ranking(comparison: Comparison, best: str, places: Sequence[Place]) -> str:
    at_one_size = len({place.devices for place in places}) == 1

    def name(place: Place) -> str:
        label = comparison.labels[place.run]
        return label if at_one_size else f"{label} at {humanize.devices(place.devices)}"

    lead = f"{best} first" + (f", at {humanize.devices(places[0].devices)}" if at_one_size else "")
    if places[0].place is None:
        return f"{lead}: {', '.join(map(name, places))}. With no intervals, that may be chance."
    groups = [list(map(name, tied)) for _, tied in groupby(places, lambda place: place.place)]
    said = (humanize.series(tied) + (" (no difference)" if tied[1:] else "") for tied in groups)
    return f"{lead}: {'; then '.join(said)}."


def _gate(comparison: Comparison) -> str:
    labels, verdict = comparison.labels, comparison.verdict
    limit = f"{(comparison.max_regression or 0) * 100:g}%"
    if verdict == "pass":
        return f"Gate: pass. At no size is FPS more than {limit} lower, by the 95% intervals."
    reasons: dict[tuple[str, str], list[int]] = {}
    for size in comparison.sizes:
        for label, entry in zip(labels, size.runs, strict=True):
            if entry.verdict == verdict:
                reason = _why(labels[0], label, size.runs[0], entry, limit)
                reasons.setdefault(reason, []).append(size.devices)
    said = [f"{what} at {humanize.series(at)}" for (what, _), at in reasons.items()]
    remedies = dict.fromkeys(remedy for _, remedy in reasons if remedy)
    return " ".join([f"Gate: {verdict}. {'; '.join(said) or 'Nothing was measured'}.", *remedies])


def _why(first: str, label: str, base: Entry, entry: Entry, limit: str) -> tuple[str, str]:
    if entry.verdict == "regression":
        return f"{label} {'failed' if entry.state == 'failed' else f'is over {limit} slower'}", ""
    if entry.fps is None or base.fps is None or base.state != "ok":
        lacking = label if entry.fps is None else first
        return f"{lacking} has no sound FPS", "Measure both runs at the same sizes."
    if entry.ratio is None:
        return f"{label} counts another unit", ""
    for name, each in ((label, entry), (first, base)):
        if each.cannot_pass:
            return f"{name} {each.cannot_pass}", ""
    if entry.ratio_interval is None:
        return f"{label} has no interval", "An interval needs two launches or more in each run."
    return f"{label} may or may not be {limit} slower", "More --repeats narrow the intervals."
