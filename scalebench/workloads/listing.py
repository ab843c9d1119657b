"""Every model that can be named, with its size."""

import torch
import torchvision

from scalebench.workload import Context
from scalebench.workloads import catalog, classifiers
from scalebench.workloads.catalog import Builtin

# Their published weights leave out the auxiliary heads, or are for another input size.
UNLIKE_THEIR_WEIGHTS = ("googlenet", "vit_h_14")


def list_models() -> list[tuple[Builtin, int]]:
    """The built-ins, then torchvision's other classifiers, with parameters at default options."""
    others = [name for name in classifiers.names() if name not in catalog.BUILTINS]
    entries = [*catalog.BUILTINS.values(), *map(catalog.lookup, others)]
    return [(entry, _parameters(entry)) for entry in entries]


def _parameters(entry: Builtin) -> int:
    if entry.module == classifiers.__name__ and entry.name not in UNLIKE_THEIR_WEIGHTS:
        published = list(torchvision.models.get_model_weights(entry.name))
        if published:
            return int(published[0].meta["num_params"])
    with torch.device("meta") as meta:
        ctx = Context(meta, 0, 1, entry.batch_size, 0, 0, options=entry.options)
        return sum(parameter.numel() for parameter in entry.build(ctx).model.parameters())
