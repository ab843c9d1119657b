"""A classifier small enough for trials and tests."""

from torch import nn

from scalebench.workload import Context, Workload
from scalebench.workloads import classification, optimizers, options


def build(name: str, ctx: Context) -> Workload:
    size = options.integer(ctx, "image_size")
    data, validation, classes = classification.labelled_images(ctx, size)
    # No batch norm and no dropout, so N devices compute exactly what one device would.
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, classes),
    )
    return Workload(
        model,
        data,
        classification.cross_entropy(ctx.device),
        optimizers.sgd(0.05, weight_decay=0.0),
        pool=ctx.data is None,
        channels_last=True,
        validation=validation,
        score=classification.top_1(ctx.device),
    )
