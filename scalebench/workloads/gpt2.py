"""GPT-2, the smallest size, trained to predict the next token."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scalebench.workload import Context, Workload
from scalebench.workloads import optimizers, options, transformer
from scalebench.workloads.readers.token_files import TokenFiles
from scalebench.workloads.synthetic import Synthetic
from scalebench.workloads.transformer import DROPOUT, WIDTH

POSITIONS = 1024


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = transformer.Attention(causal=True)
        self.feed_forward_norm = nn.LayerNorm(WIDTH)
        self.feed_forward = transformer.FeedForward(tanh_gelu=True)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.feed_forward(self.feed_forward_norm(x))


class Gpt2(nn.Module):
    def __init__(self, vocab_size: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.layers = nn.Sequential(*(Layer() for _ in range(layers)))
        self.norm = nn.LayerNorm(WIDTH)
        self.apply(transformer.initialise)
        # Each layer adds to the residual stream twice; this keeps its variance level with depth.
        for name, weight in self.layers.named_parameters():
            if name.endswith("out.weight"):
                weight.detach().mul_((2 * layers) ** -0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        x = self.layers(F.dropout(x, DROPOUT, self.training))
        return F.linear(self.norm(x), self.tokens.weight)


def build(name: str, ctx: Context) -> Workload:
    length = options.integer(ctx, "seq_len", maximum=POSITIONS)
    vocab_size = options.integer(ctx, "vocab_size", minimum=2)
    layers = options.integer(ctx, "layers")
    dtype = options.choice(ctx, "token_dtype", ("uint16", "uint32"))
    data = (
        Synthetic(ctx, partial(_draw, length=length, vocab_size=vocab_size))
        if ctx.data is None
        else TokenFiles(ctx.data, length, vocab_size, dtype)
    )
    return Workload(
        Gpt2(vocab_size, layers),
        data,
        _loss,
        optimizers.adamw(6e-4, weight_decay=0.1, betas=(0.9, 0.95)),
        schedule=optimizers.warm_up(2000),
        count=lambda batch: len(batch) * length,
        pool=ctx.data is None,
    )


def _loss(model: Any, tokens: Tensor) -> Tensor:
    """A sample is one token longer than the input, so that every position has a target."""
    logits = model(tokens[:, :-1])
    return F.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def _draw(rng: np.random.Generator, length: int, vocab_size: int) -> Tensor:
    return torch.from_numpy(rng.integers(vocab_size, size=length + 1))
