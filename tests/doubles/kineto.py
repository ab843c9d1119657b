"""A simulated device that writes what it does in the Chrome format of torch.profiler."""

import itertools

from scalebench.rank.trace_totals import BEGIN, END
from tests.doubles.device import SimulatedDevice

GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
_PID, _ZERO_US = 4711, 4_458_676_981_028.392


class TracedDevice(SimulatedDevice):
    def __init__(self):
        super().__init__()
        self.events = [{"name": "process_name", "ph": "M", "pid": _PID, "args": {"name": "python"}}]
        self._correlations = itertools.count(100)

    def span(self, cat, name, start_ms, end_ms, tid=_PID, **args):
        is_on_device = cat == "kernel" or cat.startswith("gpu_")
        times = {"ts": _ZERO_US + 1000 * start_ms, "dur": 1000 * (end_ms - start_ms)}
        place = {"pid": 0 if is_on_device else _PID, "tid": tid}
        self.events.append({"ph": "X", "cat": cat, "name": name, **place, **times, "args": args})

    def kernel(self, ms, host_ms=0.0, name=GEMM, cat="kernel", call="cudaLaunchKernel"):
        number, began_ms = next(self._correlations), self.host_ms
        self.host_works(host_ms)
        self.span("cuda_runtime", call, began_ms, self.host_ms, correlation=number)
        stream = self.current_stream()
        start_ms, tid = stream.free_at(), 7 + self._streams.index(stream)
        self.launch(ms)
        self.span(cat, name, start_ms, stream.ends_ms, tid, correlation=number)
        self.events.append({"ph": "f", "id": number, "cat": "ac2g", "name": "ac2g", "ts": _ZERO_US})

    def wait(self, call="cudaStreamSynchronize"):
        began_ms = self.host_ms
        self.synchronize()
        self.span("cuda_runtime", call, began_ms, self.host_ms, correlation=0)

    def read_pageable(self):
        """The call returns only once the stream has made the copy."""
        queued_ms = self.current_stream().free_at() - self.host_ms
        name = "Memcpy DtoH (Device -> Pageable)"
        self.kernel(0, queued_ms, name, "gpu_memcpy", "cudaMemcpyAsync")

    def trace(self, step, steps):
        """With a step before the window and a wait after it, as in a real one."""
        step()
        self.wait("cudaDeviceSynchronize")
        self.host_works(0.001)
        self.span("user_annotation", BEGIN, self.host_ms, self.host_ms)
        began_ms = self.host_ms
        for _ in range(steps):
            step()
        self.host_works(0.001)
        self.span("user_annotation", END, self.host_ms, self.host_ms)
        self.wait("cudaDeviceSynchronize")
        self.span("gpu_user_annotation", "DistributedDataParallel.forward", began_ms, self.host_ms)
        return {"schemaVersion": 1, "traceEvents": self.events}
