"""--cuda-graphs: torch.compile captures and replays the model, and no other step is measured.

Left to itself, torch runs whatever it cannot capture in the usual way, and at most logs that.
"""

import logging
from typing import Any

import torch

from scalebench.errors import ScalebenchError
from scalebench.rank import torch_internals
from scalebench.records import Window

# The check for drift may come before the last steps of a short warm-up.
_MAY_RECORD = ("warmup", "between", "before")


class _Reasons(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or " ".join(record.getMessage().split())[:400]


class CudaGraphs:
    def __init__(self, device: torch.device) -> None:
        self._trees = torch_internals.GraphTrees(device.index)
        self._reasons = _Reasons()
        for log in self._trees.skip_logs:
            log.addHandler(self._reasons)

    def compile(self, model: torch.nn.Module) -> Any:
        """A graph break or a partition would leave a part of the model out of the graph."""
        return torch.compile(model, fullgraph=True, options=self._trees.options)

    def step_begins(self) -> None:
        """Once per update, or each accumulated batch would overwrite the last one's gradients."""
        torch.compiler.cudagraph_mark_step_begin()

    def step_ended(self, window: Window) -> None:
        state = self._trees.state()
        if self._trees.has_skipped() or state is None:
            reason = self._reasons.first or "it ran no graph in this step"
            raise ScalebenchError(
                f"torch did not capture the model as a CUDA graph: {reason}",
                "Remove that cause, or use --compile in place of --cuda-graphs. "
                "TORCH_LOGS=cudagraphs says more.",
            )
        if state != "EXECUTION" and window not in _MAY_RECORD:
            raise ScalebenchError(
                "A measured step did not replay a CUDA graph, as torch was still capturing one.",
                "Use --warmup 3 or more, and give every batch the same shape, the last included.",
            )
