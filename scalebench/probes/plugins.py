"""Telemetry that other packages supply. One that fails is switched off, and keeps the reason."""

import functools
import importlib.metadata
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Annotated, Any, Protocol, TypeVar

import msgspec

from scalebench.records import Card, GpuSample

GROUP = "scalebench.telemetry"
# Calls are made from the loop that watches the ranks, so none may hold it for good.
LIMIT_S = 10.0

_T = TypeVar("_T")
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class CardReader(Protocol):
    """What an entry point gives when it is called. Its name is the kind of device, as in torch."""

    def cards(self) -> Sequence[Mapping[str, Any]]:
        """The visible cards in torch's order: `uuid`, and if known `name` and `memory_bytes`."""

    def read(self, uuid: str) -> Mapping[str, Any]:
        """What is known of one of them now."""


class _Listed(msgspec.Struct, forbid_unknown_fields=True):
    uuid: Annotated[str, msgspec.Meta(min_length=1)]
    name: str | None = None
    memory_bytes: _Count | None = None


class _Reading(msgspec.Struct, forbid_unknown_fields=True):
    util_pct: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None
    memory_bytes: _Count | None = None
    power_w: _Amount | None = None
    energy_j: _Amount | None = None
    temperature_c: _Amount | None = None
    clock_mhz: _Amount | None = None
    throttle: tuple[str, ...] | None = None
    processes: _Count | None = None


class Plugin:
    def __init__(self, entry: importlib.metadata.EntryPoint) -> None:
        self.device, self.source = entry.name, entry.value
        self.error: str | None = None
        self._entry = entry

    @functools.cached_property
    def _reader(self) -> CardReader:
        return self._entry.load()()

    def _guarded(self, call: Callable[[], _T]) -> _T | None:
        if self.error:
            return None
        answers: list[_T] = []

        def run() -> None:
            try:
                answers.append(call())
            except BaseException as error:  # noqa: BLE001 - another's code; the reason is kept
                self.error = f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(".: ")

        thread = threading.Thread(target=run, daemon=True)
        # What it prints must not reach --json.
        with redirect_stdout(sys.stderr):
            thread.start()
            thread.join(LIMIT_S)
        if thread.is_alive():
            self.error = f"it gave no answer in {LIMIT_S:g} s"
        return None if self.error else answers[0]

    def _list(self) -> list[Card]:
        listed = msgspec.convert(list(self._reader.cards()), list[_Listed])
        if len({card.uuid for card in listed}) < len(listed):
            raise ValueError("two cards have the same uuid")
        return [Card(n, card.name, card.uuid, card.memory_bytes) for n, card in enumerate(listed)]

    def visible(self) -> list[Card] | None:
        return self._guarded(self._list)

    def _read(self, uuid: str) -> _Reading | None:
        return self._guarded(lambda: msgspec.convert(self._reader.read(uuid), _Reading))

    def processes(self, uuid: str) -> int | None:
        reading = self._read(uuid)
        return reading.processes if reading else None

    def sample(self, uuid: str) -> GpuSample | None:
        if (reading := self._read(uuid)) is None:
            return None
        fields = msgspec.structs.asdict(reading)
        del fields["processes"]
        return GpuSample(at_s=time.monotonic(), uuid=uuid, **fields)


@functools.cache
def installed() -> tuple[Plugin, ...]:
    """None of them is imported until it is asked something."""
    return tuple(map(Plugin, importlib.metadata.entry_points(group=GROUP)))
