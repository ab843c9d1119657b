"""The document of `reader`."""

from scalebench.analysis.advice import cheaper_samples, sentence
from scalebench.analysis.reader import HEADROOM
from scalebench.report.content import saved
from scalebench.report.document import (
    Block,
    Cell,
    Code,
    Document,
    Section,
    Sketch,
    Table,
    Text,
    Verdict,
    table,
)
from scalebench.results import ReaderReport
from scalebench.text import humanize

_SHOWN_SHARE = 0.005
_LIMITS = {
    "workers": "The limit is the number of workers: more of them still raised the ceiling.",
    "cpu": "The limit is the CPU: more workers do not help, and the cores are busy.",
    "storage": "The limit is storage: more workers do not help, and the cores are idle. Copy the "
    "data to a faster disk, or pack it into shards.",
    None: "More workers do not help; with no CPU times, the limit cannot be told.",
}


def reader_document(report: ReaderReport) -> Document:
    sections, verdict = [saved.job_section(report)], None
    next_step: list[Block] = []
    if report.settings:
        workers = humanize.count(report.best_workers or 0, "worker")
        ceiling = humanize.number(report.ceiling_fps)
        verdict = Verdict(
            f"Reading reaches {ceiling} samples/s, with {workers} per reader.", _demand(report)
        )
        blocks = [_settings(report), Text(_limit(report)), Text(_page_cache(report))]
        sections.append(Section("settings", "", blocks))
        arguments = Code(report.loader_arguments or "", "python")
        next_step = [Text("The fastest setting, to paste into DataLoader(...):"), arguments]
    if report.stages:
        sections.append(Section("stages", "Where the reader's time goes", [_stages(report)]))
    sections.append(saved.notes_section(report.notes))
    failure = "The model" if report.settings else "The search", report.failure
    return saved.saved_document(report, sections, [failure], verdict, next_step)


def _limit(report: ReaderReport) -> str:
    if report.limit == "cpu":
        has_cards = bool(report.plan and report.plan.device != "cpu")
        return f"{_LIMITS['cpu']} {sentence(cheaper_samples(has_cards), 'add cores')}"
    if report.limit == "storage" and not report.best_workers and report.page_cache_share is None:
        # Idle cores alone do not accuse a disk: handing batches over may cost more than reading.
        return "Workers do not help: the training process reads as fast by itself."
    return _LIMITS[report.limit]


def _settings(report: ReaderReport) -> Table:
    top_fps = max(setting.fps for setting in report.settings)
    rate = f"Samples/s, {humanize.count(report.readers or 0, 'reader')}"
    return table(
        sorted(report.settings, key=lambda setting: setting.workers),
        {
            "Workers per reader": lambda s: s.workers,
            "Prefetch": lambda s: s.prefetch or "-",
            "Threads per worker": lambda s: s.threads,
            rate: lambda s: humanize.number(s.fps),
            "CPU busy": lambda s: humanize.percent(s.cpu_busy),
            "": lambda s: Cell(
                "",
                "now" if s is report.settings[0] else "",
                sketch=Sketch("bar", [s.fps / top_fps]),
            ),
        },
    )


def _stages(report: ReaderReport) -> Table:
    total_s = sum(stage.seconds_per_sample for stage in report.stages)
    return table(
        [stage for stage in report.stages if stage.seconds_per_sample >= _SHOWN_SHARE * total_s],
        {
            "Stage": lambda s: s.name,
            "Per sample": lambda s: humanize.duration(s.seconds_per_sample),
            "Share": lambda s: humanize.percent(s.seconds_per_sample / total_s),
            "At": lambda s: s.where or "",
        },
        prose=("Stage", "At"),
    )


def _demand(report: ReaderReport) -> str:
    if not (report.model_fps and report.ceiling_fps):
        return ""
    text = (
        f"{humanize.devices(report.readers or 0)} would consume "
        f"{humanize.number(report.model_fps)} samples/s; the reader's ceiling is "
        f"{humanize.number(report.ceiling_fps)}, "
        f"{humanize.percent(report.ceiling_fps / report.model_fps)} of that. "
    )
    if report.enough_workers:
        is_own = report.workload is not None and report.workload.loader.kind == "ready"
        setting = "num_workers=" if is_own else "--workers "
        text += f"{setting}{report.enough_workers} is enough, with a quarter to spare."
    elif report.ceiling_fps < report.model_fps:
        text += "Training will wait for it."
    elif report.ceiling_fps < HEADROOM * report.model_fps:
        text += "That leaves little to spare."
    return text


def _page_cache(report: ReaderReport) -> str:
    share = humanize.percent(report.page_cache_share)
    if report.page_cache_flatters is None:
        return "Page cache: n/a, as no reads of local files were seen."
    if not report.page_cache_flatters:
        return f"The page cache does not flatter this: it served {share} of the bytes."
    text = f"The page cache flatters this: it served {share} of the bytes."
    if not (report.dataset_bytes and report.machine):
        return text
    text += f" The data (about {humanize.size(report.dataset_bytes)})"
    if report.dataset_bytes < report.machine.memory_bytes / 2:
        return f"{text} fits in memory, so only a first epoch or a larger set will be slower."
    return f"{text} will not stay in memory, so expect training to read more slowly."
