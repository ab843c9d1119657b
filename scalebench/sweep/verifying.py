"""`scalebench verify`: N ranks, and then one device on the samples that they trained on."""

import shutil

from scalebench.analysis.failures import verdict
from scalebench.launch.messages import HANDOVER
from scalebench.progress import Tick
from scalebench.settings.plan import Trial, variant
from scalebench.sweep.session import Session


def verify_ranks(session: Session) -> None:
    assert session.agent
    plan = session.setup.plan
    devices = plan.sizes[-1]
    trials = {f"training on {devices} devices": Trial("verify", devices)}
    if session.request.job.is_workload:
        whole_batch = variant(batch_size=plan.batch_sizes[devices] * devices)
        trials["training on one device"] = Trial("alone", 1, variant=whole_batch)
    try:
        for activity, trial in trials.items():
            session.progress(Tick(activity))
            if verdict(session.launch(trial, 0.0, lambda pace: None), session.request):
                return
    finally:
        shutil.rmtree(session.agent.scratch / HANDOVER, ignore_errors=True)
