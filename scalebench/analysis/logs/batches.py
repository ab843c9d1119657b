"""How many samples a log's step holds, and whether its rate is of one device's or of all."""

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.logs import timestamps
from scalebench.records import Source
from scalebench.settings.request import Request


def known_median(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else None


def with_scope(source: Source, lines: np.ndarray, devices: int, request: Request) -> Source:
    if not source.meaning.scope_varies:
        return source
    batch = (source.batch_size or 0) * devices or _given_batch(devices, request)
    if batch and (scope := timestamps.scope_by_timestamps(lines, devices, batch)):
        took = f"{source.took} ({scope}, as its timestamps and its batch show)"
        return replace(source, meaning=replace(source.meaning, scope=scope), took=took)
    # No better than a person's word, so that a linearity which belies it is pointed out.
    return replace(source, scope_is_given=True)


def _given_batch(devices: int, request: Request) -> int | None:
    if isinstance(request.batch_size, int):
        return request.batch_size * devices * request.grad_accum
    return request.global_batch_size


def global_batch(
    lines: np.ndarray, source: Source, devices: int, request: Request, notes: list[str]
) -> float | None:
    own: float | None = source.global_batch or (source.batch_size or 0) * devices or None
    if source.global_tokens and source.sequence_length:
        own = source.global_tokens / source.sequence_length
    given = _given_batch(devices, request)
    products = lines["fps"] * lines["step_s"]
    known = np.flatnonzero(~np.isnan(products))
    if printed := known_median(lines["batch"]) or _batch_by_samples_consumed(lines):
        own = printed
    elif len(known) and source.meaning.mean == "rates":
        # A mean of rates is least too high where the steps were most even.
        least = devices * round(float(products[known].min()) / devices)
        own = own or (None if given else least or None)
    elif len(known):
        # The longest times have lost least to rounding.
        slowest = known[np.argsort(lines["step_s"][known])[-3 if len(known) > 2 else -1 :]]
        unit = devices if source.meaning.scope == "per-device" else 1
        own = unit * round(float(np.median(products[slowest])) / unit) or None
    if own and given and abs(own - given) > 0.01 * own:
        notes.append(f"The log's global batch is {own:g}; the {given} given was not applied.")
    return own or given


def _batch_by_samples_consumed(lines: np.ndarray) -> float | None:
    told = lines[~np.isnan(lines["consumed"])]
    steps, samples = np.diff(told["step"]), np.diff(told["consumed"])
    steps, samples = steps[steps > 0], samples[steps > 0]
    if not samples.sum() > 0:
        return None
    usual = float(np.median(samples / steps))
    if usual > 0 and np.mean(samples / steps == usual) > 0.8:
        return usual
    # A bar rounds the count to three digits, which only a long stretch makes up for.
    is_long = samples.sum() > told["consumed"][-1] / 2
    return (round(samples.sum() / steps.sum()) or None) if is_long else None
