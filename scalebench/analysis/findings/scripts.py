"""Costly things that the hooks saw a script do."""

from collections.abc import Iterator

from scalebench.analysis.findings.rules import Evidence, Seen, rule


@rule("debug-setting", certain=True)
def anomaly_detection(size: Evidence) -> Iterator[Seen]:
    if "anomaly-detection" in size.built.habits:
        yield Seen(
            "Autograd's anomaly detection is on: it checks and traces every operation.",
            "Remove torch.autograd.set_detect_anomaly(True).",
        )


@rule("sync-every-batch", certain=True)
def sync_every_batch(size: Evidence) -> Iterator[Seen]:
    if "sync-every-batch" in size.built.habits and size.point.devices > 1:
        yield Seen(
            "Gradients are exchanged after every accumulated batch, where once per update is "
            "enough.",
            "Run all but an update's last batch, forward and backward, under model.no_sync().",
        )


@rule("needless-find-unused", certain=True)
def needless_find_unused(size: Evidence) -> Iterator[Seen]:
    if "needless-find-unused" in size.built.habits and size.point.devices > 1:
        yield Seen(
            "DDP searches for unused parameters in every step, and the steps watched had none.",
            "Drop find_unused_parameters=True, unless some later steps skip part of the model.",
        )
