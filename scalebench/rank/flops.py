"""Estimates the arithmetic in one sample's training step."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from scalebench.rank.feed import Batch
from scalebench.rank.nests import map_tensors
from scalebench.rank.trainer import Trainer


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query, key, value)


def flops_per_sample(trainer: Trainer, batch: Batch) -> float | None:
    """Three times one forward pass: torch's counter overcounts grouped convolutions' backward."""
    # The counter knows no formula for the CPU's attention kernel, and would count it as zero.
    cpu_attention = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    counter = FlopCounterMode(display=False, custom_mapping=cpu_attention)
    try:
        with torch.no_grad(), counter:
            trainer.loss(trainer.replica.plain, map_tensors(torch.Tensor.clone, batch.content))
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError, LookupError):
        # A model that cannot run under the counter has still been measured.
        return None
    return 3 * counter.get_total_flops() / batch.samples or None
