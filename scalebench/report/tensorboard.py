"""TensorBoard event files: a folder per size, so that each size is a curve of every chart."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from scalebench.analysis.curves import Timeline
from scalebench.analysis.readings import Readings
from scalebench.errors import UsageError
from scalebench.results import Point

OWN_FILES = "events.out.tfevents.*.scalebench"


def require_tensorboard() -> tuple[Any, Any]:
    """Its record writer and its event type."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter
    except ImportError as error:
        raise UsageError(
            f"--tensorboard needs the tensorboard package: {error}.",
            "In your clone of scalebench, run: pip install '.[tensorboard]'",
        ) from error
    return RecordWriter, Event


@dataclass
class _Curve:
    file: BinaryIO
    steps: float = 0
    elapsed_s: float = 0.0


class EventWriter:
    """Each addition continues its size's curve, and a new writer replaces an earlier one's curves.

    Records are written in the caller's thread: TensorBoard's own writer would start a thread for
    each size, and report a full disk from there.
    """

    def __init__(self, folder: Path, began: float) -> None:
        self._writer, self._event = require_tensorboard()
        self._folder = folder
        self._began = began
        self._curves: dict[str, _Curve] = {}
        self._files = ExitStack()

    def add_steps(
        self,
        devices: int,
        line: Timeline,
        nodes: Sequence[Readings],
        phases: str,
        emulated: bool = False,
    ) -> None:
        """`phases` names the group of the phase charts, which says whose times they are."""
        curve = self._curve(f"n{devices}_emulated" if emulated else f"n{devices}")
        columns = {
            "throughput/fps": line.fps,
            "throughput/fps_per_device": line.fps / devices,
            "throughput/step_s": line.step_s,
            "training/loss": line.loss,
            "training/epoch": line.epoch,
            **{f"{phases}/{phase}_s": seconds for phase, seconds in line.phases_s.items()},
        }
        for index, (step, elapsed_s) in enumerate(zip(line.step, line.elapsed_s, strict=True)):
            values = {tag: column[index] for tag, column in columns.items()}
            self._write(curve, curve.steps + step, curve.elapsed_s + elapsed_s, values)
        for node, readings in enumerate(nodes):
            group = f"telemetry_of_node_{node}" if node else "telemetry"
            for name, series in readings.items():
                # Readings keep their own pace, so their step is the millisecond.
                for at_s, value in zip(series.at_s + curve.elapsed_s, series.values, strict=True):
                    self._write(curve, at_s * 1000, at_s, {f"{group}/{name}": value})
        curve.steps += line.step[-1]
        curve.elapsed_s += line.elapsed_s[-1]
        curve.file.flush()

    def add_size(self, point: Point) -> None:
        """The step of these charts is the device count."""
        values = {"scaling/fps": point.fps, "scaling/linearity": point.linearity}
        values |= {f"scaling/lost_{cause}": share for cause, share in point.shown_shares.items()}
        if point.profile:
            values["profile/busy_share"] = point.profile.busy_share
            values["profile/hidden_share"] = point.profile.hidden_share
        if result := point.to_target:
            values |= {"to_target/seconds": result.seconds, "to_target/samples": result.samples}
            # The first launch's. Its step is the sample, so that the sizes can be compared.
            first = result.curves[0]
            for samples, at_s, score in zip(
                first.samples, first.seconds, first.scores, strict=True
            ):
                if math.isfinite(samples):
                    curve = self._curve(f"n{point.devices}")
                    self._write(curve, samples, at_s, {"to_target/score": score})
        if point.emulated and point.fps_interval:
            values["scaling/fps_low"], values["scaling/fps_high"] = point.fps_interval
        curve = self._curve("scaling_emulated" if point.emulated else "scaling")
        self._write(curve, point.devices, 0.0, values)

    def close(self) -> None:
        self._files.close()

    def _remove_earlier_export(self) -> None:
        """All its sizes, which this run need not have; other programs' files stay."""
        for earlier in list(self._folder.glob(f"*/{OWN_FILES}")):
            earlier.unlink()
            with suppress(OSError):
                earlier.parent.rmdir()

    def _curve(self, name: str) -> _Curve:
        if not self._curves:
            self._remove_earlier_export()
        if name not in self._curves:
            folder = self._folder / name
            folder.mkdir(parents=True, exist_ok=True)
            # A running TensorBoard moves on only to a file whose name sorts later.
            path = folder / OWN_FILES.replace("*", f"{time.time():.6f}")
            file = self._files.enter_context(path.open("wb"))
            first = self._event(wall_time=self._began, file_version="brain.Event:2")
            self._writer(file).write(first.SerializeToString())
            self._curves[name] = _Curve(file)
        return self._curves[name]

    def _write(
        self, curve: _Curve, step: float, at_s: float, values: Mapping[str, float | None]
    ) -> None:
        event = self._event(wall_time=self._began + at_s, step=round(step))
        for tag, value in values.items():
            if value is not None and math.isfinite(value):
                event.summary.value.add(tag=tag, simple_value=value)
        self._writer(curve.file).write(event.SerializeToString())
