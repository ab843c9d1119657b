"""Runs made up in memory from known step times, for testing the analysis without ranks."""

from pathlib import Path

from scalebench.analysis.summary import summarise
from scalebench.records import (
    PHASES,
    Built,
    Card,
    Ending,
    Finished,
    Hardware,
    Loader,
    Machine,
    RankExit,
    Setup,
    Started,
    Step,
)
from scalebench.settings.job import Job
from scalebench.settings.plan import Plan, Trial, reference
from scalebench.settings.request import Request
from scalebench.store.reading import RankData, RunData, TrialData
from scalebench.store.steps import step_array
from scalebench.store.writing import new_header

STEPS = 12


def built(workers=0, **changes):
    loader = {"kind": "map", "samples": None, "batches": None, "prefetch": 2, "pinned": False}
    loader = {**loader, "workers": workers, "persistent": True, **changes.pop("loader", {})}
    fields = {"parameters": 1000, "gradient_bytes": 4000, "buffer_bytes": 0, "unit": None}
    fields |= {"optimizer": "SGD", "fused": False, "channels_last": False, "sync_bn": False}
    return Built(loader=Loader(**loader), **{**fields, **changes})


def launch(devices, windows, batch=8, repeat=0, task="train", steps=STEPS, **more):
    """A window is seconds per step, a dict of phases, or a function of (rank, step) to either."""
    ranks = []
    for rank in range(devices):
        made, end_s = [], more["clock"](rank) if "clock" in more else 0.0
        for window, timing in windows.items():
            for step in range(steps):
                given = timing(rank, step) if callable(timing) else timing
                given = given if isinstance(given, dict) else {"forward": given}
                phases = [given.get(phase, 0.0) for phase in PHASES]
                end_s += sum(phases)
                epoch, gc_s = given.get("epoch", 1), given.get("gc", 0.0)
                loss = given.get("loss", 1.0)
                made.append(Step(window, epoch, batch, 0, end_s, *phases, 0.0, gc_s, loss))
        card = Card(rank, more["card"], more["uuids"][rank]) if "uuids" in more else None
        finished = Finished(steps=len(made), **more.get("finished", {}))
        records = [Started(card), more.get("built", built()), *more.get("records", ()), finished]
        ranks.append(RankData(step_array(made), records, Path(f"rank-{rank}.log")))
    ending = Ending(reason="exited", ranks=(RankExit(0),) * devices, wall_s=1)
    trial = reference(batch, repeat) if task == "reference" else Trial(task, devices, repeat)
    return TrialData(
        trial, 0, ranks, [list(more.get("telemetry", ()))], ending, [], batch_size=batch
    )


def ladder(real, cached=None, lockstep=None, free=None):
    """Each window defaults to the one before it. The reader's part is waited for as data."""
    cached = real if cached is None else cached
    lockstep = cached if lockstep is None else lockstep
    free = lockstep if free is None else free
    real = {"forward": cached, "data": real - cached}
    return {"real": real, "cached": cached, "lockstep": lockstep, "free": free}


def report_of(*launches, **more):
    return summarise(run_of(*launches, **more))


def run_of(*launches, cores=64, device="cpu", precision="fp32", target="tiny", **request):
    batches = {d.trial.devices: d.batch_size for d in launches if d.trial.task == "train"}
    repeats = 1 + max(data.trial.repeat for data in launches)
    machine = Machine(
        host="h",
        system="s",
        python="3",
        cpu=None,
        cores=cores,
        memory_bytes=1,
        driver=None,
        environ={},
    )
    asked = Request(**{"job": Job("built-in", target), "repeats": repeats, **request})
    header = new_header("run", asked, None, machine)
    plan = Plan(
        sizes=tuple(sorted(batches)), batch_sizes=batches, device=device, precision=precision
    )
    setup = Setup(plan, Hardware(device, "gloo", (), True, {}))
    return RunData(Path("run"), header, asked, setup, None, {d.trial: d for d in launches})
