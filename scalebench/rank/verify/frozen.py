"""Takes out of a model what makes N devices differ from one by design: dropout and batch norm."""

from typing import Any

from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from scalebench.rank import torch_internals

_DROPOUTS = {getattr(functional, name) for name in dir(functional) if "dropout" in name}
_RANDOM_LAYERS = ("Drop", "StochasticDepth")


class NoDropout(TorchFunctionMode):
    """Reaches dropout that is called as a function. eval() would also change what models return."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS:
            return args[0] if args else kwargs["input"]
        if func is functional.scaled_dot_product_attention:
            args = (*args[:4], 0.0, *args[5:]) if len(args) > 4 else args
            kwargs = {**kwargs, "dropout_p": 0.0} if "dropout_p" in kwargs else kwargs
        return func(*args, **kwargs)


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [m for m in model.modules() if isinstance(m, torch_internals.BATCH_NORM.get())]


def freeze(model: nn.Module) -> None:
    for module in model.modules():
        is_leaf = not any(module.children())
        if is_leaf and any(word in type(module).__name__ for word in _RANDOM_LAYERS):
            module.eval()
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
    for norm in batch_norms(model):
        norm.eval()
