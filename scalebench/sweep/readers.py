"""`scalebench reader`: what the model consumes on one device, then what N readers can give."""

from time import monotonic

from scalebench.launch.watchdog import Pace
from scalebench.progress import Tick
from scalebench.spec import Trial
from scalebench.sweep.preflight import on_cpu
from scalebench.sweep.session import Session

_MODEL_SHARE = 0.25


def measure_readers(session: Session) -> None:
    plan, budget_s = session.setup.plan, session.request.time_budget
    readers = plan.sizes[0]
    batch_size = plan.batch_sizes[readers]

    def on_model(_: Pace | None) -> None:
        session.progress(Tick("timing the model on one device"))

    def on_readers(pace: Pace | None) -> None:
        session.progress(Tick("searching loader settings", pace.fps if pace else None))

    session.launch(Trial("reference", 1, batch_size), plan, _MODEL_SHARE * budget_s, on_model)
    # Readers need no device, so eight can be tried on a machine that has one card.
    left_s = session.began_s + budget_s - monotonic()
    session.launch(Trial("reader", readers, batch_size), on_cpu(plan), left_s, on_readers)
