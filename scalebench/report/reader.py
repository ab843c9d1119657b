"""A reader search in the terminal."""

from scalebench.report import charts
from scalebench.report.common import show_ending, show_failure, show_title
from scalebench.report.screen import Screen
from scalebench.results import ReaderReport
from scalebench.text import humanize

_LIMITS = {
    "workers": "The limit is the number of workers: more of them still raised the ceiling.",
    "cpu": "The limit is the CPU: more workers do not help, and the cores are busy. Make samples "
    "cheaper (store smaller images, augment on the device) or add cores.",
    "storage": "The limit is storage: more workers do not help, and the cores are idle. Copy the "
    "data to a faster disk, or pack it into shards.",
    None: "More workers do not help; with no CPU times, the limit cannot be told.",
}


def show_reader(screen: Screen, report: ReaderReport) -> None:
    show_title(screen, report)
    if report.settings:
        _show_settings(screen, report)
        screen.line()
        screen.say(_LIMITS[report.limit])
        _show_demand(screen, report)
        _show_page_cache(screen, report)
        screen.heading("The fastest setting, to paste into DataLoader(...):")
        screen.line(f"  {report.loader_arguments}")
    if report.failure:
        show_failure(screen, "The model" if report.settings else "The search", report.failure)
    show_ending(screen, report)


def _show_settings(screen: Screen, report: ReaderReport) -> None:
    top_fps = max(setting.fps for setting in report.settings)
    rows = [
        [
            str(setting.workers),
            str(setting.prefetch or "-"),
            str(setting.threads),
            humanize.number(setting.fps),
            humanize.percent(setting.cpu_busy),
            charts.bar(setting.fps / top_fps, screen.width - 58, screen.unicode)
            + (" now" if setting is report.settings[0] else ""),
        ]
        for setting in sorted(report.settings, key=lambda setting: setting.workers)
    ]
    rate = f"Samples/s,\n{humanize.count(report.readers or 0, 'reader')}"
    headers = ["Workers\nper reader", "Prefetch", "Threads\nper worker", rate, "CPU\nbusy", ""]
    screen.line()
    screen.table(headers, rows, left=[5])


def _show_demand(screen: Screen, report: ReaderReport) -> None:
    if not (report.model_fps and report.ceiling_fps):
        return
    text = (
        f"{humanize.count(report.readers or 0, 'device')} would consume "
        f"{humanize.number(report.model_fps)} samples/s; the reader's ceiling is "
        f"{humanize.number(report.ceiling_fps)}, "
        f"{humanize.percent(report.ceiling_fps / report.model_fps)} of that. "
    )
    if report.enough_workers:
        text += f"--workers {report.enough_workers} is enough, with a quarter to spare."
    elif report.ceiling_fps < report.model_fps:
        text += "Training will wait for it."
    else:
        text += "That leaves little to spare."
    screen.say(text)


def _show_page_cache(screen: Screen, report: ReaderReport) -> None:
    share = humanize.percent(report.page_cache_share)
    if report.page_cache_flatters is None:
        screen.say("Page cache: n/a, as no reads of local files were seen.")
    elif not report.page_cache_flatters:
        screen.say(f"The page cache does not flatter this: it served {share} of the bytes.")
    else:
        text = f"The page cache flatters this: it served {share} of the bytes."
        if report.dataset_bytes and report.machine:
            fits = report.dataset_bytes < report.machine.memory_bytes / 2
            text += f" The data (about {humanize.size(report.dataset_bytes)}) " + (
                "fits in memory, so only a first epoch or a larger set will be slower."
                if fits
                else "will not stay in memory, so expect training to read more slowly."
            )
        screen.say(text)
