"""Builds and trains a workload in this process, as one rank would."""

import torch
from PIL import Image
from torch.utils.data import default_collate

from scalebench import Context
from scalebench.workloads import catalog


def context(options, batch_size=2, data=None, seed=0, rank=0, world_size=1, device="cpu"):
    options = {key: str(value) for key, value in options.items()}
    return Context(torch.device(device), rank, world_size, batch_size, 0, seed, data, options)


def build(name, *, batch_size=2, data=None, seed=0, rank=0, world_size=1, device="cpu", **options):
    entry = catalog.lookup(name)
    merged = {**entry.options, **entry.cpu_options, **options}
    torch.manual_seed(seed)
    return entry.build(context(merged, batch_size, data, seed, rank, world_size, device))


def build_without_weights(name, **settings):
    """For tests of data and shapes: it skips the cost of making a large model's weights."""
    with torch.device("meta"):
        return build(name, device="meta", **settings)


def first_batch(workload, size=2):
    return (workload.collate or default_collate)([workload.data[i] for i in range(size)])


def train(workload, batch, steps, rate_factor=1.0):
    """The loss at each step on one batch, with no warm-up."""
    optimizer = workload.optimizer(workload.model.parameters())
    for group in optimizer.param_groups:
        group["lr"] *= rate_factor
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = workload.loss(workload.model, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def without_gradient(model):
    """The parameters whose gradient is missing, which stalls DDP, or not finite."""
    return [n for n, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()]


def save_image(path, mode="RGB", size=(48, 40), colour=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new(mode, size, 90 if colour is None else colour)
    if mode == "P":
        image.putpalette(bytes(range(256)) * 3)
    image.save(path)
    return path


def save_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path
