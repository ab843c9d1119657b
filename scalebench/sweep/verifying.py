"""`scalebench verify`: N ranks, and then one device on the samples that they trained on."""

import shutil

from scalebench.analysis.failures import verdict
from scalebench.launch.messages import HANDOVER
from scalebench.progress import Tick
from scalebench.spec import Trial
from scalebench.sweep.session import Session


def verify_ranks(session: Session) -> None:
    assert session.agent
    plan = session.setup.plan
    devices = plan.sizes[-1]
    batch_size = plan.batch_sizes[devices]
    trials = {f"training on {devices} devices": Trial("verify", devices, batch_size)}
    if not session.request.script:
        trials["training on one device"] = Trial("alone", 1, batch_size * devices)
    try:
        for activity, trial in trials.items():
            session.progress(Tick(activity))
            if verdict(session.launch(trial, plan, 0.0, lambda pace: None), session.request):
                return
    finally:
        shutil.rmtree(session.agent.scratch / HANDOVER, ignore_errors=True)
