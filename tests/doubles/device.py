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
        self.at_ms = stream.free_at()

    def query(self):
        return self.at_ms is None or self.at_ms <= self._device.host_ms

    def elapsed_time(self, end):
        if not (self._timing and self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return end.at_ms - self.at_ms
