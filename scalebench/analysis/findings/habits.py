"""Costly things that the hooks saw a script do."""

from collections.abc import Iterator

from scalebench.analysis.findings.evidence import Evidence
from scalebench.records import Habit
from scalebench.results import Finding

# The finding's id, its message and its remedy.
_HABITS: dict[Habit, tuple[str, str, str]] = {
    "anomaly-detection": (
        "debug-setting",
        "Autograd's anomaly detection is on: it checks and traces every operation.",
        "Remove torch.autograd.set_detect_anomaly(True).",
    ),
    "sync-every-batch": (
        "sync-every-batch",
        "Gradients are exchanged after every accumulated batch, where once per update is enough.",
        "Run all but an update's last batch, forward and backward, under model.no_sync().",
    ),
    "needless-find-unused": (
        "needless-find-unused",
        "DDP searches for unused parameters in every step, and the steps watched had none.",
        "Drop find_unused_parameters=True, unless some later steps skip part of the model.",
    ),
}


def habits(size: Evidence) -> Iterator[Finding]:
    for habit in size.built.habits:
        id, message, action = _HABITS[habit]
        if id == "debug-setting" or size.point.devices > 1:
            yield size.finding(id, message, action, confirmed=True)
