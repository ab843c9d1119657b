"""Opens a run folder, new or resumed, and settles its plan before anything is measured."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from scalebench import words
from scalebench.errors import UsageError
from scalebench.launch.agent import Agent
from scalebench.launch.supervisor import supervise
from scalebench.launch.watchdog import Pace
from scalebench.probes import machine
from scalebench.progress import Notice, Opened, Progress, Tick
from scalebench.records import FORMAT, Header, Setup
from scalebench.spec import Command, Plan, Request, Trial, flag
from scalebench.store import layout
from scalebench.store.reading import TrialData, read_header, read_run
from scalebench.store.writing import RUNS, RunWriter
from scalebench.sweep import preflight
from scalebench.version import VERSION
from scalebench.workloads import catalog

# They limit how long scalebench waits, not what it measures.
MAY_CHANGE = ("time_budget", "stall_timeout", "start_timeout")
_NAMES = {"target": "the target", "script": "the command", "cwd": "the working folder"}
_START_ANEW = "Resume it as it was, or start a new run with another --out."


@dataclass(frozen=True)
class Session:
    request: Request
    setup: Setup
    writer: RunWriter
    agent: Agent
    progress: Progress
    began_s: float

    def launch(
        self, trial: Trial, plan: Plan, allowance_s: float, on_pace: Callable[[Pace | None], None]
    ) -> TrialData:
        """Runs a trial that is kept in the run folder."""
        uuids = {card.index: card.uuid for card in self.setup.hardware.cards}
        used = plan.device_ids[: trial.devices] if plan.device != "cpu" else ()
        return supervise(
            self.agent,
            trial,
            self.request,
            plan,
            root=self.writer.folder / layout.TRIALS,
            allowance_s=allowance_s,
            uuids=[uuid for index in used if (uuid := uuids[index])],
            on_pace=on_pace,
        )


@contextmanager
def open_session(
    command: Command,
    request: Request,
    out: Path | None,
    resume: bool,
    progress: Progress,
    agent: Agent | None = None,
) -> Iterator[Session]:
    """An agent that is passed in outlives the session, and saves the next one torch's import."""
    began_s = monotonic()
    header = Header(
        format=FORMAT,
        tool_version=VERSION,
        command=command,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        request=request,
        workload_sha256=_digest(request),
        machine=machine.describe(),
    )
    if resume and out is None:
        out = _latest_like(header)
    with ExitStack() as stack:
        label = Path(request.source).stem if request.source else request.target
        writer = stack.enter_context(closing(RunWriter(out, label)))
        resuming = resume and writer.holds_run
        stored = read_run(writer.folder) if resuming else None
        if stored is None:
            writer.begin(header)
        elif changes := _changes(stored.header, header):
            raise UsageError(f"Cannot resume {out}: {words.series(changes)}.", _START_ANEW)
        progress(Opened(writer.folder))
        writer.forget_script_files()
        stack.callback(writer.forget_script_files)
        try:
            progress(Tick("loading torch"))
            preload = (catalog.lookup(request.target).module,) if request.is_builtin else ()
            agent = agent or stack.enter_context(Agent(preload, request.start_method))
            hardware = preflight.find_hardware(agent, request)
            setup = stored.setup if stored else None
            if setup is None:
                setup = preflight.settle(agent, header, hardware, progress)
                writer.write_setup(setup)
            elif setup.hardware != hardware:
                message = f"Cannot resume {out}: the devices or torch's version have changed."
                raise UsageError(message, _START_ANEW)
        except UsageError:
            if stored is None:
                writer.abandon()
            raise
        for note in setup.plan.notes:
            progress(Notice(note))
        yield Session(request, setup, writer, agent, progress, began_s)


def _digest(request: Request) -> str | None:
    if request.source is None:
        return None
    try:
        return hashlib.sha256(Path(request.source).read_bytes()).hexdigest()
    except OSError as error:
        message = f"Cannot read {request.source}: {error.strerror}."
        raise UsageError(message, "Check the path and its rights.") from error


def _changes(then: Header, now: Header) -> list[str]:
    old = replace(then.request, **{name: getattr(now.request, name) for name in MAY_CHANGE})
    changes = [
        f"{_NAMES.get(name) or flag(name)} was {_shown(before)} and is now {_shown(after)}"
        for name in Request.__struct_fields__
        if (before := getattr(old, name)) != (after := getattr(now.request, name))
    ]
    if then.command != now.command:
        changes.append(f"it was made by `scalebench {then.command}`")
    if then.workload_sha256 != now.workload_sha256 and old.target == now.request.target:
        changes.append(f"the {'script' if now.request.script else 'workload file'} has changed")
    if (then.machine.cpu, then.machine.cores) != (now.machine.cpu, now.machine.cores):
        changes.append("the CPU or the number of usable cores has changed")
    if then.machine.environ != now.machine.environ:
        names = {name for name, _ in then.machine.environ.items() ^ now.machine.environ.items()}
        changes.append(f"{words.series(sorted(names))} changed in the environment")
    return changes


def _shown(value: object) -> str:
    if value is None or value in ((), {}):
        return "not given"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _latest_like(header: Header) -> Path:
    """The newest run of this target. Its settings are checked like those of any other."""
    for path in sorted(RUNS.glob(f"*/{layout.HEADER}"), key=lambda p: -p.stat().st_mtime_ns):
        try:
            stored = read_header(path.parent)
        except UsageError:
            continue
        if (stored.command, stored.request.target) == (header.command, header.request.target):
            return path.parent
    message = f"{RUNS}/ holds no run of {header.request.target} to resume."
    raise UsageError(message, "Name the run's folder with --out, or drop --resume.")
