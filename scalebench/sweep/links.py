"""`scalebench comm`: one launch for each device count."""

from scalebench.analysis.failures import verdict
from scalebench.progress import Notice, Tick
from scalebench.settings.plan import Trial
from scalebench.sweep.session import Session
from scalebench.text import humanize


def measure_links(session: Session) -> None:
    plan, request = session.setup.plan, session.request
    to_do = [Trial("comm", n, repeat) for repeat in range(request.repeats or 1) for n in plan.sizes]
    while to_do:
        allowance_s = (session.began_s + request.time_budget - session.now_s()) / len(to_do)
        trial = to_do.pop(0)
        tick = Tick(f"collectives among {humanize.devices(trial.devices)}")
        data = session.launch(trial, allowance_s, lambda _, tick=tick: session.progress(tick))  # type: ignore[misc]
        if failure := verdict(data, request):
            session.progress(Notice(f"{trial.devices} devices failed: {failure.message}"))
            to_do = [later for later in to_do if later.devices != trial.devices]
