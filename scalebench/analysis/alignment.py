"""Puts the ranks of one launch on one time axis, without comparing the clocks of two hosts."""

import numpy as np

from scalebench.settings.plan import Plan
from scalebench.store.reading import TrialData


def aligned_steps(data: TrialData, plan: Plan, every_window: bool) -> list[np.ndarray]:
    """Each rank's steps, with `end_s` counted from the start of the earliest of them.

    Ranks of a node share its clock. Nodes are lined up at the end of their first measured step,
    which the gradient exchange makes nearly simultaneous.
    """
    anchors_s: dict[int, float] = {}
    shown = []
    for rank, own in enumerate(data.ranks):
        real = own.window("real")
        steps = (own.steps if every_window else real).copy()
        if data.added:
            # Its steps were made longer as they were read.
            steps["end_s"] = np.cumsum(steps["wall_s"])
        if len(steps):
            first = (real if data.window("real").size else steps)[0]
            steps["end_s"] -= anchors_s.setdefault(plan.node_of(rank), first["end_s"])
        shown.append(steps)
    began_s = min((s["end_s"][0] - s["wall_s"][0] for s in shown if len(s)), default=0.0)
    for steps in shown:
        steps["end_s"] -= began_s
    return shown
