"""An asynchronous device in simulated time, behind the interface of torch.cuda.

Work joins a stream's queue at once and ends later. As with CUDA, `elapsed_time` raises while an
event is unfinished, and `query` is true for an event that was never recorded.
"""

from contextlib import contextmanager
from types import SimpleNamespace


class SimulatedDevice:
    def __init__(self):
        self.host_ms = 0.0
        self.synchronisations = 0
        self.events_made = 0
        self._streams = []
        self._current = self.Stream()

    def host_works(self, ms):
        self.host_ms += ms

    def launch(self, ms):
        self._current.ends_ms = self._current.free_at() + ms

    def synchronize(self):
        self.synchronisations += 1
        self.host_ms = max(stream.free_at() for stream in self._streams)

    def current_stream(self):
        return self._current

    @contextmanager
    def stream(self, stream):
        previous, self._current = self._current, stream
        yield
        self._current = previous

    def Stream(self):
        self._streams.append(_Stream(self))
        return self._streams[-1]

    def Event(self, enable_timing=False):
        self.events_made += 1
        return _Event(self, enable_timing)

    def get_device_properties(self, index):
        return SimpleNamespace(name="Simulated", uuid=f"0000-{index}", total_memory=1 << 34)


class SimulatedCards:
    """Several of them. As in torch.cuda, a call that names no card goes to the current one."""

    def __init__(self, count):
        self.cards = [SimulatedDevice() for _ in range(count)]
        self.peaks = [0] * count
        self._current = 0

    def _index(self, device):
        return self._current if device is None else device

    def device_count(self):
        return len(self.cards)

    def set_device(self, index):
        self._current = index

    def synchronize(self, device=None):
        self.cards[self._index(device)].synchronize()

    def current_stream(self, device=None):
        return self.cards[self._index(device)].current_stream()

    def Stream(self, device=None):
        return self.cards[self._index(device)].Stream()

    def Event(self, enable_timing=False):
        return _Event(None, enable_timing)

    def max_memory_allocated(self, device=None):
        return self.peaks[self._index(device)]

    def reset_peak_memory_stats(self, device=None):
        self.peaks[self._index(device)] = 0

    def get_device_properties(self, index):
        return self.cards[index].get_device_properties(index)


class _Stream:
    def __init__(self, device):
        self._device = device
        self.ends_ms = 0.0

    def free_at(self):
        return max(self.ends_ms, self._device.host_ms)

    def wait_stream(self, other):
        self.ends_ms = max(self.free_at(), other.free_at())


class _Event:
    def __init__(self, device, timing):
        self._device, self._timing = device, timing
        self.at_ms = None

    def record(self, stream):
        self._device, self.at_ms = stream._device, stream.free_at()

    def query(self):
        return self.at_ms is None or self.at_ms <= self._device.host_ms

    def elapsed_time(self, end):
        if not (self._timing and self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return end.at_ms - self.at_ms
