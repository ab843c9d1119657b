"""torchvision's classifiers, by name."""

from typing import Any

import torch
import torchvision
from torch import nn

from scalebench.errors import UsageError, did_you_mean
from scalebench.workload import Context, Workload
from scalebench.workloads import catalog, classification, optimizers, options

AUXILIARY_WEIGHTS = {"googlenet": 0.3, "inception_v3": 0.4}
TRANSFORMERS = ("vit", "swin", "maxvit")
WARM_UP_STEPS = 1000


def names() -> list[str]:
    return torchvision.models.list_models(module=torchvision.models)


def build(name: str, ctx: Context) -> Workload:
    name = _known_name(name)
    size = options.integer(ctx, "image_size", multiple_of=_size_step(name))
    data, validation, classes = classification.labelled_images(ctx, size)
    model = network(name, size, classes)
    entry = catalog.lookup(name)
    usual_sizes = (entry.options["image_size"], entry.cpu_options.get("image_size"))
    if ctx.batch_size == 1 or str(size) not in usual_sizes:
        _check_input(name, model, ctx.batch_size, size)
    return Workload(
        model,
        data,
        classification.cross_entropy(ctx.device, AUXILIARY_WEIGHTS.get(name, 0.0)),
        _optimizer(name, model),
        schedule=optimizers.warm_up(WARM_UP_STEPS),
        pool=ctx.data is None,
        channels_last=not name.startswith(TRANSFORMERS),
        validation=validation,
        score=classification.top_1(ctx.device),
    )


def network(name: str, size: int, classes: int) -> nn.Module:
    settings: dict[str, Any] = {"num_classes": classes}
    if name in AUXILIARY_WEIGHTS:
        settings["init_weights"] = True  # The default, but torchvision warns unless it is given.
    if name.startswith("vit"):
        settings["image_size"] = size
    if name.startswith("maxvit"):
        settings["input_size"] = (size, size)
    return torchvision.models.get_model(name, weights=None, **settings)


def _known_name(name: str) -> str:
    known = {catalog.spelling_key(known): known for known in names()}
    if found := known.get(catalog.spelling_key(name)):
        return found
    raise UsageError(
        f"There is no model named {name}.",
        did_you_mean(name, [*catalog.BUILTINS, *known.values()])
        + "`scalebench models` lists the models; a workload file's name ends in .py.",
    )


def _size_step(name: str) -> int:
    """ViT cuts whole patches; MaxViT cuts 7x7 windows from a map 32 times smaller."""
    if name.startswith("vit"):
        return int(name.rpartition("_")[2])
    return 7 * 32 if name.startswith("maxvit") else 1


def _optimizer(name: str, model: nn.Module) -> optimizers.OptimizerFactory:
    if name.startswith((*TRANSFORMERS, "convnext")):
        return optimizers.adamw(1e-3, weight_decay=0.05)
    # AlexNet, VGG and SqueezeNet have no batch norm, and diverge at the usual rate.
    normalised = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    return optimizers.sgd(0.1 if normalised else 0.01, weight_decay=1e-4)


def _check_input(name: str, model: nn.Module, batch_size: int, size: int) -> None:
    """Passes shapes alone through the model, to refuse an input that shrinks to nothing."""
    state = {k: v.to("meta") for k, v in (*model.named_parameters(), *model.named_buffers())}
    images = torch.empty(batch_size, 3, size, size, device="meta")
    try:
        torch.func.functional_call(model, state, images)
    except (RuntimeError, ValueError) as error:
        usual = catalog.lookup(name).options["image_size"]
        raise UsageError(
            f"{name} cannot train on a batch of {batch_size} at {size} px: {error}.",
            f"Use a batch of 2 or more per device and a larger image: --set image_size={usual}.",
        ) from error
