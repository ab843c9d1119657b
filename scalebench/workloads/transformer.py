"""The Transformer layer that BERT-base and GPT-2 share: both are 768 wide with 12 heads."""

from torch import Tensor, nn
from torch.nn import functional as F

WIDTH = 768
HEADS = 12
DROPOUT = 0.1
INITIAL_STD = 0.02


class Attention(nn.Module):
    def __init__(self, *, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, dim=2)
        )
        mixed = F.scaled_dot_product_attention(
            query,
            key,
            value,
            attn_mask=mask,
            dropout_p=DROPOUT if self.training else 0.0,
            is_causal=self.causal,
        )
        return F.dropout(self.out(mixed.transpose(1, 2).flatten(2)), DROPOUT, self.training)


class FeedForward(nn.Module):
    def __init__(self, *, tanh_gelu: bool) -> None:
        super().__init__()
        self.widen = nn.Linear(WIDTH, 4 * WIDTH)
        self.activation = nn.GELU("tanh" if tanh_gelu else "none")
        self.out = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(self.out(self.activation(self.widen(x))), DROPOUT, self.training)


def initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=INITIAL_STD)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)
