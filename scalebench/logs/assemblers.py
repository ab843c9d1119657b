"""The formats in which one figure is spread over several lines."""

import re

from scalebench.logs.format import NUMBER, Figures

_EPOCH = re.compile(r"\bEpoch (\d{1,9})/\d+\s*$")
_FINISHED = re.compile(r"(?<![\d/])(\d{1,9})/\1 .{0,80}?\b(\d{1,9})s\b")
_PER_STEP = re.compile(r"\b(\d{1,9})(s|ms|us)/(step|sample)")
_SAMPLES = re.compile(r"Train on (\d{1,9}) samples")
_UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_LOSS = re.compile(rf"(?<!\w)loss: ({NUMBER})")
_FEW_DIGITS = 20

_KEY = re.compile(r'"time_ms": *(\d{1,15}),.{0,100}?"key": *"(\w{1,40})"')
_VALUE = re.compile(r'"value": *(\d{1,15})')
_PLACE = re.compile(r'"(epoch_num|samples_count)": *(\d{1,15})')
# Some benchmarks put a count of samples where the epoch's number belongs.
_MOST_EPOCHS = 10_000


class KerasEpochs:
    """`evaluate` and `predict` print the same line, so only one after `Epoch n/N` counts."""

    def __init__(self) -> None:
        self._epoch: int | None = None
        self._samples: int | None = None

    def __call__(self, line: str) -> Figures | None:
        if "Epoch " in line and (header := _EPOCH.search(line)):
            self._epoch = int(header[1])
        if "Train on " in line and (stated := _SAMPLES.search(line)):
            self._samples = int(stated[1])
        if self._epoch is None or "s/s" not in line:
            return None
        finished, timed = _FINISHED.search(line), _PER_STEP.search(line)
        if not (finished and timed and int(finished[1])):
            return None
        steps, total_s, rounded = int(finished[1]), int(finished[2]), float(timed[1])
        unit_s = _UNITS_S[timed[2]]
        if rounded < min(_FEW_DIGITS, total_s):
            # The total has more digits, but may include validation.
            rounded = min(max(total_s / steps / unit_s, rounded - 0.5), rounded + 0.5)
        figures = {"epoch": self._epoch, "step": steps, "of": steps, "step_s": rounded * unit_s}
        # Until Keras 2.3, `fit` counted samples and still called them steps.
        if rounded and (timed[3] == "sample" or steps == self._samples):
            figures = {"epoch": self._epoch, "fps": 1 / (rounded * unit_s)}
        if loss := _LOSS.search(line):
            figures["loss"] = float(loss[1])
        self._epoch = None
        return figures


class MlperfIntervals:
    """Samples over the time from an epoch's or a block's start to its stop, less evaluation."""

    def __init__(self) -> None:
        self._epoch_samples = 0
        self._open: dict[str, tuple[float, float, int]] = {}
        self._evaluated_s = 0.0
        self._evaluating_since_s: float | None = None
        self._timed: str | None = None
        self._held: Figures | None = None

    def __call__(self, line: str) -> Figures | None:
        if not (event := _KEY.search(line)):
            return None
        at_s, key, place = int(event[1]) / 1000, event[2], _PLACE.search(line)
        kind, _, edge = key.partition("_")
        if key == "train_samples" and (value := _VALUE.search(line)):
            self._epoch_samples = int(value[1])
        elif key == "eval_start" and self._evaluating_since_s is None:
            self._evaluating_since_s = at_s
        elif key == "eval_stop" and self._evaluating_since_s is not None:
            self._evaluated_s += at_s - self._evaluating_since_s
            self._evaluating_since_s = None
        elif place and (kind, place[1]) in (("epoch", "epoch_num"), ("block", "samples_count")):
            if edge == "start":
                self._open[kind] = at_s, self._evaluated_s, int(place[2])
                held, self._held = self._held, None
                return held
            if edge == "stop" and kind in self._open and self._timed in (None, kind):
                return self._close(kind, at_s, int(place[2]))
        return None

    def _close(self, kind: str, at_s: float, place: int) -> Figures | None:
        began_s, evaluated_before_s, first = self._open.pop(kind)
        evaluated_s = self._evaluated_s - evaluated_before_s
        samples = place - first
        if kind == "epoch":
            samples = self._epoch_samples if first == place < _MOST_EPOCHS else 0
        if samples <= 0 or (seconds := at_s - began_s - evaluated_s) <= 0:
            return None
        self._timed = kind
        figures = {"fps": samples / seconds}
        if kind == "epoch" and evaluated_s:
            # Reaching the target ends an epoch early, so this one is whole only if another starts.
            self._held = figures
            return None
        return figures
