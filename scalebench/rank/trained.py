"""What an optimizer trains: its parameters, and the models that hold them."""

import gc
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scalebench.rank import torch_internals


def parameters_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def trained_models(optimizer: Any) -> list[nn.Module]:
    """The outermost modules that hold the optimizer's parameters.

    Found once by a walk of the heap: a global forward hook would slow every layer of every step.
    """
    own = {id(parameter) for parameter in parameters_of(optimizer)}
    modules = [o for o in gc.get_objects() if nn.Module in type(o).__mro__]
    modules = [module for module in modules if torch_internals.children_of(module) is not None]
    inner = {id(child) for m in modules for child in torch_internals.children_of(m).values()}
    outer = (module for module in modules if id(module) not in inner)
    # Scripts put the model itself into eval mode, and validate without its wrapper.
    outer = (m.module if isinstance(m, DistributedDataParallel) else m for m in outer)
    return [module for module in outer if any(id(p) in own for p in module.parameters())]
