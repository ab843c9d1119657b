"""One size's own figures, from its finished launches. Rates are always samples over time."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from scalebench.analysis import stats, telemetry
from scalebench.analysis.attribution import Ladder
from scalebench.analysis.links import link_of
from scalebench.records import PHASES, Built, Finished, Reading, Started
from scalebench.results import EpochView, Phases, Point, RankView
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData

_CHART_GROUPS = 200


def measure(launches: Sequence[TrialData], ladder: Ladder, request: Request) -> Point:
    devices = launches[0].trial.devices
    reals = [launch.window("real") for launch in launches]
    cost = ladder.rungs["real"]
    fps = float(devices / cost.mean())
    # Launches count equally, however many steps the budget left each of them.
    by_rank = {p: np.mean([real[f"{p}_s"].mean(axis=1) for real in reals], axis=0) for p in PHASES}
    phases_s: Phases = {phase: float(seconds.mean()) for phase, seconds in by_rank.items()}
    walls = [real["wall_s"].mean(axis=0) for real in reals]
    # The usual batch: an epoch's last may be short.
    seen = Counter(reals[0]["samples"].sum(axis=0).astype(int).tolist())
    global_batch = max(seen, key=lambda samples: (seen[samples], samples))
    built = launches[0].ranks[0].first(Built)
    units = sum(real["units"].sum() for real in reals) / sum(r["samples"].sum() for r in reals)
    units_per_s = float(fps * units) if built and built.unit else None
    cached = ladder.rungs.get("cached")
    ranks = _rank_views(launches, by_rank)
    power_w = [rank.gpu.power_w for rank in ranks]
    # Ranks that share a card would each count all its power.
    cards = {(rank.node, rank.card.uuid): rank.gpu.power_w or 0.0 for rank in ranks if rank.card}
    finished = [done for launch in launches for r in launch.ranks if (done := r.first(Finished))]
    return Point(
        devices=devices,
        status="ok",
        launches=len(launches),
        steps=min(real.shape[1] for real in reals),
        warmup_steps=min(len(launch.ranks[0].window("warmup")) for launch in launches),
        batch_per_device=round(global_batch / devices / (built.passes if built else 1)),
        global_batch=global_batch,
        fps=fps,
        fps_interval=stats.positive_interval(fps, [cost / cost.mean()]),
        fps_spread=stats.mean(w.std(ddof=1) / w.mean() for w in walls if len(w) > 1),
        fps_per_device=fps / devices,
        units_per_s=units_per_s,
        tokens_per_s=units_per_s if built and built.unit == "tokens" else None,
        step_s=sum(filter(None, phases_s.values())),
        phases_s=phases_s,
        validation_s=stats.mean(r["validation_s"].max(axis=0).mean() for r in reals) or None,
        host_wait_s=stats.mean(real["host_wait_s"].mean() for real in reals),
        reader_share=None if cached is None else float(1 - cached.mean() / cost.mean()),
        reader_ceiling_fps=stats.mean(map(_ceiling_fps, launches)),
        gpu_util_pct=stats.mean(rank.gpu.util_pct for rank in ranks),
        peak_memory_bytes=max((r.peak_memory_bytes or 0 for r in ranks), default=0) or None,
        joules_per_sample=None if None in power_w else sum(cards.values()) / fps,
        transports=tuple(sorted({name for done in finished for name in done.transports})),
        host=telemetry.host_view(launches),
        ranks=ranks,
        epochs=_epoch_views(reals) if request.epochs else (),
        fps_over_time=_over_time(reals[0]),
        launch_fps=tuple(float(devices / each) for each in cost),
        nodes=launches[0].nodes,
        link=link_of(launches),
    )


def _ceiling_fps(launch: TrialData) -> float | None:
    readings = [reading for rank in launch.ranks for reading in rank.all(Reading)]
    return sum(reading.samples / reading.wall_s for reading in readings) or None


def _rank_views(
    launches: Sequence[TrialData], phases_s: dict[str, np.ndarray]
) -> tuple[RankView, ...]:
    alone = "free" if launches[0].trial.devices > 1 else "cached"
    frees = [launch.window(alone)["wall_s"] for launch in launches]  # type: ignore[arg-type]
    views = []
    for rank, gpu in enumerate(telemetry.gpu_views(launches)):
        started = launches[0].ranks[rank].first(Started)
        finished = filter(None, (launch.ranks[rank].first(Finished) for launch in launches))
        views.append(
            RankView(
                rank=rank,
                card=started.card if started else None,
                phases_s={phase: float(seconds[rank]) for phase, seconds in phases_s.items()},
                free_step_s=stats.mean(free[rank].mean() for free in frees if free.size),
                peak_memory_bytes=max(done.peak_memory_bytes or 0 for done in finished) or None,
                gpu=gpu,
                node=launches[0].node_of(rank),
            )
        )
    return tuple(views)


def _epoch_views(reals: Sequence[np.ndarray]) -> tuple[EpochView, ...]:
    views = []
    for epoch in np.unique(reals[0]["epoch"][0]):
        parts = [part for real in reals if (part := real[:, real["epoch"][0] == epoch]).size]
        steps = np.concatenate(parts, axis=1)
        wall_s = float(steps["wall_s"].mean(axis=0).sum())
        views.append(
            EpochView(
                epoch=int(epoch),
                steps=parts[0].shape[1],
                fps=float(steps["samples"].sum() / wall_s),
                wall_s=wall_s / len(parts),
                first_wait_s=float(np.mean([part["data_s"][:, 0].max() for part in parts])),
                phases_s={phase: float(steps[f"{phase}_s"].mean()) for phase in PHASES},
            )
        )
    return tuple(views)


def _over_time(real: np.ndarray) -> tuple[float, ...]:
    groups = np.array_split(real, min(_CHART_GROUPS, real.shape[1]), axis=1)
    return tuple(float(g["samples"].sum() * len(g) / g["wall_s"].sum()) for g in groups)
