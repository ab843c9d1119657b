"""Lets a compiled model run as it would without DDP.

Inside DDP, torch.compile splits the graph at the buckets' boundaries, so that the all-reduce can
overlap backward. The pieces fuse worse, and stay under `no_sync()`. That cost is communication's,
so the windows with local gradients run the whole graph.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from scalebench.rank import torch_internals
from scalebench.rank.specs import Spec

# One compiles, and CUDA graphs take another to record and a third to replay.
_STEPS_TO_COMPILE = 3


class WholeGraphs:
    """Make it before the model's first forward pass."""

    def __init__(self) -> None:
        self._backend: Callable[..., Any] | None = None
        self._undo = ExitStack()
        self._is_compiled = False
        torch_internals.on_split_graph(self._note_split)

    def _note_split(self, backend: Callable[..., Any]) -> None:
        # Dynamo keeps compiled code by backend, so under another name both forms are kept.
        def whole_graph(graph: torch.fx.GraphModule, inputs: list[Any], **settings: Any) -> Any:
            return backend(graph, inputs, **settings)

        self._backend = self._backend or whole_graph

    # A script may compile its whole step, and so reach this from inside a compiled function.
    @torch.compiler.disable
    def enter(self, spec: Spec) -> Spec:
        """The first local steps are left out of the figures, and get time to compile."""
        self._undo.close()
        if spec.sync == "gradients" or self._backend is None:
            return spec
        self._undo.enter_context(torch_internals.without_split_graphs())
        self._undo.enter_context(torch.compiler.set_stance(force_backend=self._backend))
        if self._is_compiled or spec.name != "between":
            return spec
        self._is_compiled = True
        return spec._replace(steps=_STEPS_TO_COMPILE)
