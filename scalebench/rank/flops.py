"""Estimates the arithmetic in one sample's training step."""

import math
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from scalebench.rank import torch_internals
from scalebench.rank.feed import Batch
from scalebench.rank.nested_tensors import map_tensors
from scalebench.rank.trainer import Trainer


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query, key, value)


def _recurrence(source: Any, weights: Any, *_: Any, **__: Any) -> int:
    """Each position of the input meets each matrix once."""
    matrices = (shape for shape in weights if len(shape) == 2)
    return 2 * math.prod(source[:-1]) * sum(map(math.prod, matrices))


def _recurrent_layer(source: Any, from_input: Any, from_state: Any, *_: Any, **__: Any) -> int:
    return _recurrence(source, (from_input, from_state))


# Kernels for which the counter knows no formula, and which it would count as zero.
_KERNELS = {
    **dict.fromkeys(torch_internals.ATTENTION_KERNELS, _attention),
    **dict.fromkeys(torch_internals.RECURRENT_KERNELS, _recurrence),
    "mkldnn_rnn_layer": _recurrent_layer,
}
_ATEN = torch.ops.aten
_FORMULAS = {getattr(_ATEN, name): f for name, f in _KERNELS.items() if hasattr(_ATEN, name)}


def flops_per_sample(trainer: Trainer, batch: Batch) -> float | None:
    """Three times one forward pass: torch's counter overcounts grouped convolutions' backward."""
    counter = FlopCounterMode(display=False, custom_mapping=_FORMULAS)
    try:
        with torch.no_grad(), counter:
            trainer.loss(trainer.replica.plain, map_tensors(torch.Tensor.clone, batch.content))
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError, LookupError):
        # A model that cannot run under the counter has still been measured.
        return None
    return 3 * counter.get_total_flops() / batch.samples or None
