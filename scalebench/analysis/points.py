"""One size's own figures, from its finished launches. Rates are always samples over time."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import stats, telemetry
from scalebench.analysis.counts import units_rate, with_counts
from scalebench.analysis.links import link_of
from scalebench.analysis.logs.describing import with_log
from scalebench.analysis.profiles import profile_of
from scalebench.analysis.timing import Timing
from scalebench.records import PHASES, Built, Emulated, Finished, Reading, Started
from scalebench.results import EpochView, Gpu, Phases, Point, RankView
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData

_CHART_GROUPS = 200


def point_of(timings: Sequence[Timing], request: Request) -> Point:
    """Launches count equally, however many steps the budget left each of them."""
    first, devices = timings[0], timings[0].data.trial.devices
    rates = [rate for timing in timings if (rate := timing.fps())]
    fps = interval = None
    if len(rates) == len(timings):
        sample_s = 1 / np.array(rates)
        fps = float(1 / sample_s.mean())
        interval = stats.ratio_interval(fps, [sample_s])
    step_s = stats.mean(t.total_s / t.steps.sum() for t in timings if t.has_seconds)
    by_rank = {
        phase: np.mean([t.mean_s(phase) for t in timings if t.phases], axis=0)
        for phase in max((timing.phases for timing in timings), key=len)
    }
    phases_s: Phases = dict.fromkeys(PHASES)
    for phase, seconds in by_rank.items():
        # A log's rounded figures may overstep these bounds.
        phases_s[phase] = float(np.clip(seconds.mean(), 0, step_s))
    groups = np.array_split(np.arange(len(first.steps)), min(_CHART_GROUPS, len(first.steps)))
    gpus = telemetry.gpu_views(timings)
    point = Point(
        devices=devices,
        status="ok",
        emulated=first.data.added is not None,
        launches=len(timings),
        steps=min(int(timing.steps.sum()) for timing in timings),
        warmup_steps=min(timing.warmup_steps for timing in timings),
        global_batch=first.global_batch,
        fps=fps,
        fps_interval=interval,
        fps_per_device=fps / devices if fps else None,
        step_s=step_s,
        phases_s=phases_s if by_rank else None,
        gpu_util_pct=stats.mean(gpu.util_pct for gpu in gpus),
        host=telemetry.host_view(timings),
        fps_over_time=tuple(filter(None, map(first.fps, groups))),
        launch_fps=tuple(rates) if fps else (),
    )
    if logs := [timing.log for timing in timings if timing.log]:
        return with_log(point, logs, gpus)
    ranks = _rank_views([timing.data for timing in timings], by_rank, gpus)
    return with_counts(_with_ranks(replace(point, ranks=ranks), timings, request), timings)


def _with_ranks(point: Point, timings: Sequence[Timing], request: Request) -> Point:
    """Adds what only our own ranks record."""
    launches, reals = [t.data for t in timings], [t.by_rank for t in timings]
    built, ranks = launches[0].built, point.ranks
    units_per_s = units_rate(point, timings) if built and built.unit else None
    passes = built.passes if built else 1
    power_w = [rank.gpu.power_w for rank in ranks]
    # Ranks that share a card would each count all its power.
    cards = {(rank.node, rank.card.uuid): rank.gpu.power_w or 0.0 for rank in ranks if rank.card}
    finished = [done for launch in launches for r in launch.ranks if (done := r.first(Finished))]
    walls = [timing.step_s for timing in timings if not timing.is_stretched]
    return replace(
        point,
        batch_per_device=point.global_batch and round(point.global_batch / point.devices / passes),
        fps_spread=stats.mean(w.std(ddof=1) / w.mean() for w in walls if len(w) > 1),
        units_per_s=units_per_s,
        tokens_per_s=units_per_s if built and built.unit == "tokens" else None,
        validation_s=stats.mean(
            np.average(t.by_rank["validation_s"].max(axis=0), weights=t.steps) for t in timings
        )
        or None,
        host_wait_s=stats.mean(timing.mean_s("host_wait").mean() for timing in timings),
        reader_ceiling_fps=stats.mean(map(_ceiling_fps, launches)),
        peak_memory_bytes=max((r.peak_memory_bytes or 0 for r in ranks), default=0) or None,
        joules_per_sample=sum(cards.values()) * launches[0].copies / point.fps
        if point.fps and None not in power_w
        else None,
        transports=tuple(sorted({name for done in finished for name in done.transports})),
        epochs=_epoch_views(reals, launches[0].copies) if request.epochs else (),
        nodes=None if point.emulated else launches[0].nodes,
        link=link_of(launches),
        profile=profile_of(timings),
        wrapper=_wrapper(built, point.devices, request),
    )


def _wrapper(built: Built | None, devices: int, request: Request) -> str | None:
    if request.job.is_workload:
        return "none" if devices == 1 else request.strategy.upper()
    return built.wrapper if built else None


def _ceiling_fps(launch: TrialData) -> float | None:
    readings = launch.all(Reading)
    if any(seen.readers == 1 for seen in launch.ranks[0].all(Emulated)):
        return None
    # Emulated readers keep in step with the one that is timed.
    return launch.copies * sum(reading.samples / reading.wall_s for reading in readings) or None


def _rank_views(
    launches: Sequence[TrialData], phases_s: dict[str, np.ndarray], gpus: Sequence[Gpu]
) -> tuple[RankView, ...]:
    alone = "free" if launches[0].trial.devices > 1 else "cached"
    frees = [launch.window(alone)["wall_s"] for launch in launches]
    views = []
    for rank, gpu in enumerate(gpus):
        started = launches[0].ranks[rank].first(Started)
        finished = filter(None, (launch.ranks[rank].first(Finished) for launch in launches))
        views.append(
            RankView(
                rank=rank,
                card=started.card if started else None,
                phases_s={phase: float(seconds[rank]) for phase, seconds in phases_s.items()},
                free_step_s=stats.mean(free[rank].mean() for free in frees if free.size),
                peak_memory_bytes=max((f.peak_memory_bytes or 0 for f in finished), default=0)
                or None,
                gpu=gpu,
                node=launches[0].node_of(rank),
            )
        )
    return tuple(views)


def _epoch_views(reals: Sequence[np.ndarray], copies: int) -> tuple[EpochView, ...]:
    views = []
    for epoch in np.unique(reals[0]["epoch"][0]):
        parts = [part for real in reals if (part := real[:, real["epoch"][0] == epoch]).size]
        steps = np.concatenate(parts, axis=1)
        wall_s = float(steps["wall_s"].mean(axis=0).sum())
        is_counted = not np.isnan(steps["samples"]).any()
        views.append(
            EpochView(
                epoch=int(epoch),
                steps=parts[0].shape[1],
                fps=float(copies * steps["samples"].sum() / wall_s) if is_counted else None,
                wall_s=wall_s / len(parts),
                first_wait_s=float(np.mean([part["data_s"][:, 0].max() for part in parts])),
                phases_s={phase: float(steps[f"{phase}_s"].mean()) for phase in PHASES},
            )
        )
    return tuple(views)
