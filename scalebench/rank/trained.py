"""What an optimizer trains: its parameters, and the models that hold them."""

import gc
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scalebench.rank import torch_internals


def parameters_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def has_sparse_gradients(model: nn.Module) -> bool:
    tables = (m for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag))
    return any(table.sparse and table.weight.requires_grad for table in tables)


def trained_models(optimizer: Any) -> list[nn.Module]:
    """The outermost modules that hold the optimizer's parameters."""
    own = {id(parameter) for parameter in parameters_of(optimizer)}
    return [m for m in outermost_modules() if any(id(p) in own for p in m.parameters())]


def outermost_modules() -> list[nn.Module]:
    """Found by a walk of the heap: a global forward hook would slow every layer of every step."""
    modules = [o for o in gc.get_objects() if nn.Module in type(o).__mro__]
    modules = [module for module in modules if torch_internals.children_of(module) is not None]
    inner = {id(child) for m in modules for child in torch_internals.children_of(m).values()}
    outer = (module for module in modules if id(module) not in inner)
    # Scripts put the model itself into eval mode, and validate without its wrapper.
    return [m.module if isinstance(m, DistributedDataParallel) else m for m in outer]
