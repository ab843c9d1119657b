"""`scalebench reader`: what the model consumes on one device, then what N readers can give."""

from scalebench.launch.watchdog import Pace
from scalebench.progress import Tick
from scalebench.settings.plan import Layout, Trial, reference
from scalebench.sweep.session import Session

_MODEL_SHARE = 0.25


def measure_readers(session: Session) -> None:
    plan, budget_s = session.setup.plan, session.request.time_budget
    readers = plan.sizes[0]

    def on_model(_: Pace | None) -> None:
        session.progress(Tick("timing the model on one device"))

    def on_readers(pace: Pace | None) -> None:
        session.progress(Tick("searching loader settings", pace.fps if pace else None))

    session.launch(reference(plan.batch_sizes[readers]), _MODEL_SHARE * budget_s, on_model)
    # Readers need no device, so eight can be tried on a machine that has one card.
    # A script's do, since only training shows which loader it trains on.
    layout = Layout(readers if session.request.job.is_workload else 0)
    left_s = session.began_s + budget_s - session.now_s()
    session.launch(Trial("reader", readers, layout=layout), left_s, on_readers)
