"""BERT-base with the span head of SQuAD."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Dataset

from scalebench.errors import UsageError
from scalebench.workload import Context, Workload
from scalebench.workloads import optimizers, options, transformer
from scalebench.workloads.readers.squad import Squad
from scalebench.workloads.synthetic import Synthetic
from scalebench.workloads.transformer import DROPOUT, WIDTH

POSITIONS = 512
NORM_EPS = 1e-12


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = transformer.Attention(causal=False)
        self.attention_norm = nn.LayerNorm(WIDTH, NORM_EPS)
        self.feed_forward = transformer.FeedForward(tanh_gelu=False)
        self.feed_forward_norm = nn.LayerNorm(WIDTH, NORM_EPS)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.attention_norm(x + self.attention(x, mask))
        return self.feed_forward_norm(x + self.feed_forward(x))


class Bert(nn.Module):
    def __init__(self, vocab_size: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.segments = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, NORM_EPS)
        self.layers = nn.ModuleList(Layer() for _ in range(layers))
        self.span = nn.Linear(WIDTH, 2)
        self.apply(transformer.initialise)

    def forward(self, tokens: Tensor, segments: Tensor, mask: Tensor) -> Tensor:
        """Logits by (sample, start or end of the answer, position)."""
        x = self.tokens(tokens) + self.segments(segments) + self.positions.weight[: tokens.shape[1]]
        x = F.dropout(self.norm(x), DROPOUT, self.training)
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :])
        return self.span(x).transpose(1, 2).contiguous()


def build(name: str, ctx: Context) -> Workload:
    length = options.integer(ctx, "seq_len", minimum=8, maximum=POSITIONS)
    vocab_size = options.integer(ctx, "vocab_size", minimum=2)
    layers = options.integer(ctx, "layers")
    vocab = Path(os.path.expanduser(ctx.options["vocab"])) if ctx.options["vocab"] else None
    data: Dataset
    if ctx.data is not None:
        data = squad = Squad(ctx.data, vocab, length)
        vocab_size = max(vocab_size, squad.vocab_size)
    elif vocab is not None:
        raise UsageError("--set vocab has no use on synthetic data.", "Add --data, or drop it.")
    else:
        data = Synthetic(ctx, partial(_draw, length=length, vocab_size=vocab_size))
    return Workload(
        Bert(vocab_size, layers),
        data,
        _loss,
        optimizers.adamw(5e-5, weight_decay=0.01, eps=1e-6),
        schedule=optimizers.warm_up(500),
        count=lambda batch: batch["tokens"].numel(),
        pool=ctx.data is None,
    )


def _loss(model: Any, batch: dict[str, Tensor]) -> Tensor:
    logits = model(batch["tokens"], batch["segments"], batch["mask"])
    return F.cross_entropy(logits.float().flatten(0, 1), batch["span"].flatten())


def _draw(rng: np.random.Generator, length: int, vocab_size: int) -> dict[str, Tensor]:
    question = length // 8
    return {
        "tokens": torch.from_numpy(rng.integers(vocab_size, size=length)),
        "segments": (torch.arange(length) >= question).long(),
        "mask": torch.ones(length, dtype=torch.bool),
        "span": torch.from_numpy(np.sort(rng.integers(question, length, size=2))),
    }
