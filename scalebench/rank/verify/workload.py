"""The two launches that verify a workload: N ranks, then one device on the very same samples."""

import contextlib
import dataclasses
import inspect
import itertools
import time
from typing import Any

import torch
from torch.utils.data import DataLoader

from scalebench.rank.checks import describe_workload
from scalebench.rank.feed import Batch, Feed
from scalebench.rank.loaders import make_loader, with_workers
from scalebench.rank.nested_tensors import map_tensors, tensors
from scalebench.rank.runtime import JoinedRank
from scalebench.rank.trainer import Trainer, optimizer_for
from scalebench.rank.verify import compare, course, frozen, generators, rates, replicas
from scalebench.rank.verify.data import DataWatch, handover
from scalebench.rank.verify.noise import WATCHED_UPDATES, NoiseWatch
from scalebench.rank.verify.operators import Operators
from scalebench.rank.verify.state import StateWatch
from scalebench.rank.wrap import wrap
from scalebench.records import COMPARED_UPDATES, Compared, Finished, Rates
from scalebench.text.stack_frames import definition_line
from scalebench.workload import Workload

UPDATES = COMPARED_UPDATES
_WATCHED_BATCHES = 4
_COUNTING_S = 3.0
_TRAINING_ON_S = 5.0


def _source_line(function: Any) -> str | None:
    return definition_line(inspect.unwrap(function))


def _trainer(rank: JoinedRank, workload: Workload) -> Trainer:
    def loss(model: Any, batch: Any) -> torch.Tensor:
        with frozen.NoDropout():
            return workload.loss(model, batch)

    replica = wrap(workload.model, workload, rank, rank.trial.devices > 1)
    frozen.freeze(replica.plain)
    clock = rank.device.clock(rank.out.write)
    return Trainer(dataclasses.replace(workload, loss=loss), replica, rank, clock)


def _train(trainer: Trainer, batches: list[Any]) -> tuple[compare.Tensors, compare.Tensors]:
    """The first update's gradients, and the weights after the last."""
    model = trainer.replica.plain
    gradients: compare.Tensors = {}

    def keep(*_: Any) -> None:
        if not gradients:
            gradients.update(compare.gradients(model))

    trainer.optimizer.register_step_pre_hook(keep)
    source = (Batch(batch, 0, 0) for batch in batches)
    for _ in range(UPDATES):
        trainer.step("warmup", source)
    trainer.clock.restart()
    return gradients, compare.weights(model)


def _read_some(feed: Feed, enough: int) -> int | None:
    """Begins an epoch. Returns its length if it ended: a stream's shows only then."""
    counts = feed.batches_per_epoch() is None and not feed.epoch
    until_s, count = time.monotonic() + (_COUNTING_S if counts else 0), 0
    for count, _ in enumerate(feed.next_epoch(), 1):
        if count >= enough and time.monotonic() > until_s:
            return None
    return count


def on_many(rank: JoinedRank) -> Finished:
    watch, operators = DataWatch(rank.out), Operators()
    workload = dataclasses.replace(rank.build_workload(), pool=False)
    loader = make_loader(workload, rank)
    feed = Feed(loader, workload, rank)
    rank.out.write(describe_workload(workload, workload.model, feed, rank))
    for _ in range(2):
        length = _read_some(feed, max(_WATCHED_BATCHES, loader.num_workers))
        watch.record_pass(loader, feed.running, length)
    feed.close()
    watch.active = False

    # Kept as samples, since only the workload's own collate can make one batch of them all.
    raw = with_workers(loader, 0, 0, 1, collate=lambda samples: samples)
    passes = itertools.chain.from_iterable(itertools.repeat(raw, UPDATES * rank.request.grad_accum))
    parts = list(itertools.islice(passes, UPDATES * rank.request.grad_accum))
    folder = handover(rank)
    torch.save(parts, folder / f"samples-{rank.index}")
    trainer = _trainer(rank, workload)
    model = trainer.replica.plain
    start = compare.whole_state(model)
    rank.out.write(replicas.weights(model.named_parameters(), 0, None))
    gradients, weights = _train(trainer, [loader.collate_fn(part) for part in parts])
    rank.out.write(replicas.weights(model.named_parameters(), UPDATES, _source_line(workload.loss)))
    if rank.index == 0:
        torch.save((start, gradients, weights), folder / "results")
    if rank.request.job.kind == "file":
        _train_on(
            rank, workload, trainer, Feed(with_workers(loader, 0, 0, 1), workload, rank), operators
        )
    _record_rates(rank, workload, model)
    watch.record_contents(loader)
    return Finished(steps=trainer.clock.recorded)


def _train_on(
    rank: JoinedRank, workload: Workload, trainer: Trainer, feed: Feed, operators: Operators
) -> None:
    """Further updates, with dropout, for shared noise and for replicas that part only later."""
    state = StateWatch(operators)

    def first_loss(model: Any, batch: Any) -> torch.Tensor:
        trainer.loss = workload.loss
        loss = workload.loss(model, batch)
        rank.out.write(state.end(loss))
        return loss

    trainer.loss = first_loss
    noise: NoiseWatch | None = NoiseWatch(operators, rank.device.where)
    model, steps, began_s = trainer.replica.plain, rank.request.steps, time.monotonic()
    last = max(steps or course.UPDATES, UPDATES + WATCHED_UPDATES)
    for updates in range(UPDATES + 1, last + 1):
        with noise.reading() if noise else contextlib.nullcontext():
            batches = list(itertools.islice(feed, rank.request.grad_accum))
        # In this window a schedule stands still, and so cannot run out.
        trainer.step("between", iter(batches))
        if noise:
            rank.out.write(noise.update_ended(batches[0].samples))
            if updates < UPDATES + WATCHED_UPDATES:
                continue
            noise.close()
            noise = None
        if course.is_mark(updates) or updates == last:
            where = _source_line(workload.loss)
            rank.out.write(replicas.weights(model.named_parameters(), updates, where))
            if not steps and rank.group.most(time.monotonic() - began_s) > _TRAINING_ON_S:
                break
    trainer.clock.restart()


def _record_rates(rank: JoinedRank, workload: Workload, model: torch.nn.Module) -> None:
    """From an optimizer and a schedule of their own, which train nothing."""
    if workload.optimizer is None and workload.schedule is None:
        return
    optimizer = optimizer_for(workload, model)
    schedule = workload.schedule(optimizer) if workload.schedule else None
    first = rates.rate_of(optimizer)
    if rank.index == 0 and first is not None:
        later = rates.foreseen(optimizer, schedule, 1) if schedule else ()
        rank.out.write(
            Rates((first,), later, _source_line(workload.schedule or workload.optimizer))
        )


def _one_batch(loader: DataLoader[Any], parts: list[Any]) -> Any:
    if loader.batch_sampler is not None and all(isinstance(part, list) for part in parts):
        return loader.collate_fn([sample for part in parts for sample in part])
    # The dataset makes whole batches, so join them along their first dimension.
    batches = [loader.collate_fn(part) for part in parts]
    columns = zip(*map(tensors, batches), strict=True)
    return map_tensors(lambda _: torch.cat(next(columns)), batches[0])


def on_one(rank: JoinedRank) -> Finished:
    workload = dataclasses.replace(rank.build_workload(), pool=False)
    loader, folder, ranks = make_loader(workload, rank), handover(rank), rank.plan.sizes[-1]
    by_rank = [
        torch.load(folder / f"samples-{index}", weights_only=False) for index in range(ranks)
    ]
    start, gradients, weights = torch.load(folder / "results", mmap=True)
    workload.model.load_state_dict(start)
    trainer = _trainer(rank, workload)
    model, passes = trainer.replica.plain, rank.request.grad_accum
    wholes = [_one_batch(loader, list(parts)) for parts in zip(*by_rank, strict=True)]

    def gradient(batches: list[Any]) -> compare.Tensors:
        model.zero_grad()
        for batch in batches:
            placed = map_tensors(torch.Tensor.clone, rank.device.put(batch))
            (trainer.loss(model, placed) / passes).backward()
        found = compare.gradients(model)
        model.zero_grad()
        return found

    def by_parts() -> list[compare.Tensors]:
        return [gradient(list(map(loader.collate_fn, parts[:passes]))) for parts in by_rank]

    sources = generators.generators(None)
    states = [generators.state(source) for source in sources.values()]
    whole = gradient(wholes[:passes])
    repeatable = states == [generators.state(source) for source in sources.values()]
    # A generator of the workload's own, or the device's, shows only in a second gradient.
    if compare.distance(gradients, whole) > 1e-4:
        repeatable = repeatable and compare.distance(gradient(wholes[:passes]), whole) < 0.01
    by_parameter = compare.by_parameter(gradients, whole)
    factor, after_scaling = compare.best_factor(gradients, whole)
    parts_error = weighted_error = batch_norm_shift = None
    shares: tuple[float, ...] = ()
    if compare.distance(gradients, whole) > 1e-4:
        parts = by_parts()
        parts_error = compare.distance(compare.mean(parts), gradients)
        shares, weighted_error = compare.best_mixture(parts, whole)
        del parts
    if norms := frozen.batch_norms(model):
        for norm in norms:
            norm.train()
        batch_norm_shift = compare.distance(compare.mean(by_parts()), gradient(wholes[:passes]))
        model.load_state_dict(start)
        frozen.freeze(model)
    _, own_weights = _train(trainer, wholes)
    rank.out.write(replicas.weights(model.named_parameters(), UPDATES, None))
    _record_rates(rank, workload, model)
    rank.out.write(
        Compared(
            errors={**by_parameter},
            factor=factor,
            scaled_error=after_scaling,
            parts_error=parts_error,
            shares=shares,
            weighted_error=weighted_error,
            update_error=compare.update_error(start, weights, own_weights),
            repeatable=repeatable,
            batch_norm_shift=batch_norm_shift,
            where=_source_line(workload.loss),
            optimizer_where=_source_line(workload.optimizer) if workload.optimizer else None,
        )
    )
    return Finished(steps=trainer.clock.recorded)
