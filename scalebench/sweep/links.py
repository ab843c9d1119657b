"""`scalebench comm`: one launch for each device count."""

from time import monotonic

from scalebench import words
from scalebench.analysis.failures import verdict
from scalebench.progress import Notice, Tick
from scalebench.spec import Trial
from scalebench.sweep.session import Session


def measure_links(session: Session) -> None:
    plan, request = session.setup.plan, session.request
    to_do = [
        Trial("comm", n, 0, repeat) for repeat in range(request.repeats or 1) for n in plan.sizes
    ]
    while to_do:
        allowance_s = (session.began_s + request.time_budget - monotonic()) / len(to_do)
        trial = to_do.pop(0)
        tick = Tick(f"collectives among {words.count(trial.devices, 'device')}")
        data = session.launch(trial, plan, allowance_s, lambda _, tick=tick: session.progress(tick))  # type: ignore[misc]
        if failure := verdict(data, request):
            session.progress(Notice(f"{trial.devices} devices failed: {failure.message}"))
            to_do = [later for later in to_do if later.devices != trial.devices]
