"""A stored reader search becomes its report."""

import math
from typing import Any

from scalebench.analysis import stages, stats
from scalebench.analysis.attribution import cost
from scalebench.analysis.common import NEVER_RAN, saved_fields
from scalebench.analysis.failures import verdict
from scalebench.analysis.findings.rules import HEADROOM, SATURATED
from scalebench.records import READER_GAIN, Reading
from scalebench.results import ReaderReport, ReaderSetting
from scalebench.store.reading import RunData, TrialData

# Below this a sample's bytes are the loader's own messages, and the data is not in files.
_FILE_BYTES = 1024


def summarise_reader(run: RunData) -> ReaderReport:
    request = run.request
    trials = {trial.task: data for trial, data in run.trials.items()}
    search, model = trials.get("reader"), trials.get("reference")
    failure = verdict(search, request) if search else NEVER_RAN
    if search is None or failure:
        status: Any = "partial" if failure and failure.kind == "interrupted" else "failed"
        return ReaderReport(status=status, failure=failure, **saved_fields(run, []))

    model_failure = verdict(model, request) if model else NEVER_RAN
    model_cost = cost(model, "cached") if model and not model_failure else None
    model_fps = search.trial.devices / model_cost if model_cost else None
    readings = list(zip(*(rank.all(Reading) for rank in search.ranks), strict=True))
    settings = [_setting(ranks) for ranks in readings]
    sampled = stages.sampled([search])
    # On a busy machine, workers beyond the cores seem to help, as they take others' turns.
    most, each = math.inf, stages.cores_per_worker(sampled) or 0
    if run.header.machine and each:
        most = stages.most_workers(run.header.machine.cores, search.trial.devices, each)
    fitting = [setting for setting in settings if setting.workers <= most] or settings
    top_fps = max(setting.fps for setting in fitting)
    # The cheapest of the settings that no other clearly beats.
    best = min(
        (setting for setting in fitting if setting.fps * READER_GAIN >= top_fps),
        key=lambda setting: (
            setting.threads,
            setting.prefetch or request.prefetch,
            setting.workers,
        ),
    )
    fills_cores = each >= stages.COMPUTING and 2 * best.workers > most
    enough = [s.workers for s in fitting if model_fps and s.fps >= HEADROOM * model_fps]
    return ReaderReport(
        status="partial" if model_failure else "ok",
        failure=model_failure,
        readers=search.trial.devices,
        settings=tuple(settings),
        best_workers=best.workers,
        ceiling_fps=best.fps,
        limit="cpu" if fills_cores else _limit(readings, best),
        stages=stages.stages_of(sampled),
        model_fps=model_fps,
        enough_workers=min((workers for workers in enough if workers), default=None),
        loader_arguments=_arguments(best, bool(run.setup and run.setup.plan.device != "cpu")),
        **_page_cache(run, search, [reading for ranks in readings for reading in ranks]),
        **saved_fields(run, []),
    )


def _setting(ranks: tuple[Reading, ...]) -> ReaderSetting:
    return ReaderSetting(
        workers=ranks[0].workers,
        prefetch=ranks[0].prefetch,
        threads=ranks[0].threads,
        fps=sum(reading.samples / reading.wall_s for reading in ranks),
        cpu_busy=stats.mean(reading.cpu_busy for reading in ranks),
    )


def _busy_with_reading(ranks: tuple[Reading, ...]) -> float | None:
    """Cores that other processes keep busy do not limit readers that hardly ask for them."""
    busy = stats.mean(reading.cpu_busy for reading in ranks)
    demands = [reading.cpu_demand for reading in ranks if reading.cpu_demand is not None]
    return min(busy, sum(demands)) if busy is not None and demands else busy


def _limit(readings: list[tuple[Reading, ...]], best: ReaderSetting) -> Any:
    more = [ranks for ranks in readings if ranks[0].workers > best.workers]
    if not more:
        return "workers"
    at_best = [ranks for ranks in readings if _setting(ranks) == best]
    busy = stats.largest(map(_busy_with_reading, at_best + more))
    if busy is None:
        return None
    return "cpu" if busy >= SATURATED else "storage"


def _arguments(best: ReaderSetting, accelerator: bool) -> str:
    arguments = [f"num_workers={best.workers}"]
    if best.workers:
        arguments += [f"prefetch_factor={best.prefetch}", "persistent_workers=True"]
    if accelerator:
        arguments.append("pin_memory=True")
    if best.threads > 1:
        arguments.append(f"worker_init_fn=lambda _: torch.set_num_threads({best.threads})")
    return ", ".join(arguments)


def _page_cache(run: RunData, search: TrialData, readings: list[Reading]) -> dict[str, Any]:
    read = stats.mean(reading.read_bytes_per_sample for reading in readings)
    disk = stats.mean(reading.disk_bytes_per_sample for reading in readings)
    # A network file system shows no disk reads whether or not it is cached.
    remote = run.setup is not None and run.setup.remote_data
    if read is None or disk is None or read < _FILE_BYTES or remote:
        return {}
    built = search.built
    share = max(0.0, 1 - disk / read)
    return {
        "page_cache_share": share,
        "dataset_bytes": built and built.loader.samples and read * built.loader.samples,
        "page_cache_flatters": share >= 0.5,
    }
