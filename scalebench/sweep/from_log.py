"""`run --from-log`: finds devices with no torch, and decides when enough has been printed."""

from time import monotonic

from msgspec.structs import replace

from scalebench.analysis.logs.stretches import fps_of, from_lines
from scalebench.errors import UsageError
from scalebench.launch.watchdog import Pace
from scalebench.logs.log_reader import WRITE_A_PATTERN, LogReader
from scalebench.probes import machine
from scalebench.progress import Notice, Progress
from scalebench.records import Card, Hardware
from scalebench.settings.plan import Trial
from scalebench.settings.request import Request

WINDOW_LINES = 10
WINDOW_S = 5.0
# With fewer, warm-up cannot be told from the rest.
_FEWEST_LINES = 3
_HINT_AFTER_S = 60.0


def find_hardware(request: Request) -> Hardware:
    hardware = machine.hardware_without_torch(request.device)
    if request.device == "auto" and hardware.device == "cpu":
        if present := machine.accelerator_present():
            message = f"This machine has {present}, which scalebench cannot list."
            raise UsageError(message, "Name its kind with --device, or use --device cpu.")
    elif hardware.device != "cpu" and not hardware.cards:
        # With no library to count them, the user's word is taken.
        ids = request.device_ids or range(max(request.gpus or (0,)))
        if not ids:
            message = f"scalebench cannot count this machine's {hardware.device} devices."
            raise UsageError(message, "Give the counts with --gpus.")
        return replace(hardware, cards=tuple(map(Card, ids)))
    return hardware


class Window:
    """Called as the command prints; true once it has printed enough."""

    def __init__(
        self, trial: Trial, request: Request, allowance_s: float, progress: Progress
    ) -> None:
        self._devices, self._request = trial.devices, request
        self._progress = progress
        self._deadline_s = monotonic() + allowance_s
        self._hint_s = monotonic() + _HINT_AFTER_S
        self._lines = 0
        self.pace: Pace | None = None

    def __call__(self, reader: LogReader) -> bool:
        if not reader.printed and monotonic() > self._hint_s:
            self._hint_s = float("inf")
            self._progress(Notice(f"No line so far is in a known format. {WRITE_A_PATTERN}"))
        # A fallback may be read for hours, so it is judged only once it has grown by a tenth.
        least = 1 + self._lines // 10 if reader.is_fallback else 1
        if abs(len(reader.printed) - self._lines) < least or not (result := reader.result()):
            return False
        self._lines, request = len(reader.printed), self._request
        found = from_lines(*result, self._devices, replace(request, steps=None))
        rows = found.measured
        if reader.is_fallback and not (reader.shows_training and fps_of(rows)):
            # A better format or a final report may yet come.
            return False
        if not len(rows):
            # With no scope there will never be a figure, and the report asks for one.
            is_timed = result[0][-1].step_s or result[0][-1].elapsed_s is not None
            return not (found.source.meaning.scope or len(found.warmup) or is_timed)
        self.pace = Pace("real", fps_of(rows) or 0.0, None)
        if request.warmup is None and len(rows) < _FEWEST_LINES:
            return False
        is_late = reader.is_full or monotonic() > self._deadline_s
        if request.steps:
            # A few lines may all be warm-up, and look steady among themselves.
            is_warm = request.warmup is not None or len(rows) >= WINDOW_LINES or is_late
            return is_warm and bool(rows["steps"].sum() >= request.steps)
        is_long = len(rows) >= WINDOW_LINES and monotonic() - rows["seen_s"][0] >= WINDOW_S
        return is_long or is_late
