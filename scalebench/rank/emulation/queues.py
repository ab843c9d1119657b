"""Collectives take their time one after another, beside the compute, as on NCCL's stream."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.futures import Future

Fill = Callable[[], None]
"""Writes a collective's result."""

# A future's callback may wait for a further collective, which then needs another thread.
_MOST_THREADS = 64
_CALIBRATION_CYCLES = 100_000_000


class HostQueue:
    def __init__(self) -> None:
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "emulated-link")
        self._free_at_s = 0.0

    def submit(self, seconds: float, fill: Fill, result: Sequence[torch.Tensor]) -> Future[Any]:
        # A deadline, so that neither the fill nor a late wake-up adds to the link's time.
        ends_at_s = self._free_at_s = max(self._free_at_s, time.monotonic()) + seconds
        future: Future[Any] = Future()

        def carry() -> None:
            try:
                fill()
            except RuntimeError as error:
                future.set_exception(error)
                return
            time.sleep(max(0.0, ends_at_s - time.monotonic()))
            future.set_result(result)

        self._threads.submit(carry)
        return future


class StreamQueue:
    """A kernel spins on a side stream, and the host never waits.

    `module` is like torch.cuda, and `spin` launches a kernel that lasts so many clock cycles.
    """

    def __init__(self, module: Any, spin: Callable[[int], None], future: Callable[[], Any]) -> None:
        self._module, self._spin, self._future = module, spin, future
        self._link, self._filling = module.Stream(), module.Stream()
        self._cycles_per_s = self._calibrate()

    def _calibrate(self) -> float:
        began, ended = (self._module.Event(enable_timing=True) for _ in range(2))
        with self._module.stream(self._link):
            # The first brings an idle card up to its clock.
            self._spin(_CALIBRATION_CYCLES)
            began.record(self._link)
            self._spin(_CALIBRATION_CYCLES)
            ended.record(self._link)
        self._module.synchronize()
        return float(1000 * _CALIBRATION_CYCLES / began.elapsed_time(ended))

    def submit(
        self, seconds: float, fill: Fill, result: Sequence[Any], inputs: Sequence[Any] = ()
    ) -> Any:
        self._link.wait_stream(self._module.current_stream())
        self._filling.wait_stream(self._link)
        with self._module.stream(self._filling):
            fill()
        # Or the allocator could hand their memory on while the fill still needs it.
        for tensor in (*result, *inputs):
            tensor.record_stream(self._filling)
        with self._module.stream(self._link):
            self._spin(round(seconds * self._cycles_per_s))
            self._link.wait_stream(self._filling)
            # The future records an event here, and its `wait` holds the waiting stream until then.
            future = self._future()
            future.set_result(result)
        return future
