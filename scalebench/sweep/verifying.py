"""`scalebench verify`: N ranks, and then one device on the samples that they trained on."""

import shutil

from scalebench.analysis.failures import verdict
from scalebench.analysis.verify import split_layout
from scalebench.launch.messages import HANDOVER
from scalebench.progress import Tick
from scalebench.settings.plan import Trial, variant
from scalebench.sweep.session import Session


def verify_ranks(session: Session) -> None:
    assert session.agent
    plan = session.setup.plan
    devices = plan.sizes[-1]
    whole_batch = variant(batch_size=plan.batch_sizes.get(devices, 0) * devices)
    try:
        session.progress(Tick(f"training on {devices} devices"))
        many = session.launch(Trial("verify", devices), 0.0, lambda pace: None)
        if not verdict(many, session.request) and not split_layout(many):
            session.progress(Tick("training on one device"))
            session.launch(Trial("alone", 1, variant=whole_batch), 0.0, lambda pace: None)
    finally:
        shutil.rmtree(session.agent.scratch / HANDOVER, ignore_errors=True)
