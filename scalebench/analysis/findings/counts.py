"""Whether the samples could be counted, and whether the ranks train one model on them."""

from collections.abc import Iterator

from scalebench.analysis.counts import counts_of
from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.records import FirstBatch
from scalebench.text import humanize

_SUPERLINEAR = 1.2


def _has(size: Evidence, fault: str) -> bool:
    return any(count.fault == fault for count in counts_of(size.timings))


@rule("not-data-parallel", certain=True)
def not_data_parallel(size: Evidence) -> Iterator[Seen]:
    if _has(size, "not-data-parallel"):
        yield Seen(
            f"The {size.point.devices} ranks never shared gradients in the steps watched, so each "
            "trains a model of its own. Their speeds do not add up to an FPS or a linearity.",
            "Wrap the model in DistributedDataParallel or FSDP, and call the wrapper, not its "
            "`module`. If weights are averaged only now and then, raise --steps to take that in.",
            cost=1.0,
        )


@rule("duplicate-samples", certain=True)
def duplicate_samples(size: Evidence) -> Iterator[Seen]:
    firsts = size.launches[0].all(FirstBatch)
    if _has(size, "duplicate-samples") or (len(firsts) > 1 and len(set(firsts)) == 1):
        yield Seen(
            "Every data-parallel rank was fed the same batch. FPS counts each rank's work, but the "
            "model learns no more than from one of them.",
            "Give the DataLoader a DistributedSampler, or seed your reader by rank. `scalebench "
            "verify` checks the sharding.",
        )


@rule("count-unsettled", certain=True)
def count_unsettled(size: Evidence) -> Iterator[Seen]:
    counts = counts_of(size.timings)
    if not counts or size.point.fps or _has(size, "not-data-parallel"):
        return
    if any(count.layout is None for count in counts):
        yield Seen(
            "The model is split between ranks, and it cannot be told which of them train on the "
            "same samples. So there is no FPS or linearity.",
            "State the samples of one update, on all ranks together, with --global-batch-size.",
            cost=1.0,
        )
        return
    candidates = next((count.candidates for count in counts if count.candidates), ())
    if not candidates:
        yield Seen(
            "Neither a DataLoader's batches nor a module's inputs were seen, so the samples could "
            "not be counted and there is no FPS or linearity.",
            "State the script's batch with --batch-size or --global-batch-size.",
            cost=1.0,
        )
        return
    readings = "; ".join(f"{each.update:,} by {each.source}" for each in candidates)
    observed = [each for each in candidates if each.source != "the flags"]
    flags = list(dict.fromkeys(f"--batch-size {each.batch}" for each in observed))
    if len(flags) < len(observed):
        replicas = counts[0].layout.data if counts[0].layout else size.point.devices
        flags = [
            f"--batch-size {each.batch} --grad-accum {each.update // each.batch}"
            if each.update > each.batch
            else f"--global-batch-size {each.update * replicas}"
            for each in observed
        ]
    yield Seen(
        f"The samples of one rank's update are {readings}. Nothing settles which is right, so "
        "there is no FPS or linearity.",
        f"Run again with what the script really trains on: {' or '.join(flags)}.",
        cost=1.0,
    )


@rule("superlinear", certain=True)
def superlinear(size: Evidence) -> Iterator[Seen]:
    point, first = size.point, size.baseline
    if not point.linearity or point.linearity <= _SUPERLINEAR:
        return
    said = f"A linearity of {humanize.percent(point.linearity)} is far above 100%."
    own, base = point.batch_per_device, first.batch_per_device
    waits = [(p.phases_s or {}).get("data") or 0.0 for p in (first, point)]
    if own and base and own != base:
        why = f"A device's batch is {own} here and {base} at the baseline, so the work differs."
        action = "Compare the sizes at one batch per device, to see what scaling alone gives."
    elif waits[0] - waits[1] > 0.1 * (first.step_s or 0):
        why = "The baseline waited longer for data, as when later launches find it in the cache."
        action = "Run again, now that the page cache is warm."
    else:
        why = "Nothing that was seen explains it: the baseline may have been disturbed."
        action = "Run again on a quiet machine with more --repeats, and check the batches shown."
    yield Seen(f"{said} {why}", action)
