"""Opens a run folder, new or resumed, and settles its plan before anything is measured."""

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import time

from msgspec.structs import replace

from scalebench.analysis.pauses import deserves_another_launch
from scalebench.analysis.work.changes import review
from scalebench.errors import UsageError
from scalebench.launch import digests
from scalebench.launch.agent import Agent
from scalebench.launch.nodes.leader import Cluster
from scalebench.launch.nodes.place import Place
from scalebench.launch.pauses import PauseWatch
from scalebench.launch.protecting import guarding
from scalebench.launch.supervisor import supervise
from scalebench.launch.watchdog import Pace
from scalebench.probes import machine
from scalebench.progress import Notice, Opened, Progress, Tick
from scalebench.protection.guard import Guard
from scalebench.records import Files, Header, Loaded, Node, Setup
from scalebench.results import Failure
from scalebench.settings import environment, placeholders
from scalebench.settings.flag import Command
from scalebench.settings.masking import masked
from scalebench.settings.parsing import SYNTHETIC_JPEG
from scalebench.settings.plan import Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import write_whole
from scalebench.store.reading import TrialData, read_header, read_run
from scalebench.store.writing import RUNS, RunWriter, new_header
from scalebench.sweep import defaults, from_log, nodes, preflight, resuming
from scalebench.text import humanize

_START_ANEW = "Resume it as it was, or start a new run with another --out."


class WorkChanged(Exception):
    """It ends a sweep. The run holds the cause, and what was measured before."""


@dataclass(frozen=True)
class Session:
    request: Request
    setup: Setup
    writer: RunWriter
    agent: Agent | None
    """None for a command that is read by its output, which needs no torch."""
    progress: Progress
    began_s: float
    cluster: Cluster | None = None
    launches: dict[Trial, TrialData] = dataclasses.field(default_factory=dict)
    """The latest attempt at each trial, those of a resumed run included."""
    guard: Guard | None = None
    clock: PauseWatch = dataclasses.field(default_factory=PauseWatch)

    def now_s(self) -> float:
        """The budget's clock. It leaves out pauses, and launches that were repeated for one."""
        return self.clock.now_s()

    def left_out(self) -> dict[Trial, Failure]:
        """The launches whose work is not the run's."""
        return review(self.launches.values(), self.request).changed

    def launch(
        self, trial: Trial, allowance_s: float, on_pace: Callable[[Pace | None], None]
    ) -> TrialData:
        """Runs a trial that is kept in the run folder."""
        named, known = digests.named_files(self.request), self.left_out().keys() - {trial}
        began_s = time()
        data = self._despite_pauses(trial, allowance_s, on_pace)
        assert data.folder
        numbers = (each.files.number for each in self.launches.values() if each.files)
        modules = (m for rank in data.ranks[:1] for it in rank.all(Loaded) for m in it.modules)
        files = Files(
            number=1 + max(numbers, default=0),
            named=digests.since(named, self.request),
            generated=tuple(m.name for m in modules if digests.is_generated(m, began_s)),
        )
        write_whole(data.folder / layout.FILES, files)
        data = self.launches[trial] = dataclasses.replace(data, files=masked(files))
        for changed, failure in self.left_out().items():
            if changed not in known and trial.task in ("train", "reference", "logged"):
                self.progress(Notice(f"{failure.message} The sweep stops here."))
                raise WorkChanged
        return data

    def _despite_pauses(
        self, trial: Trial, allowance_s: float, on_pace: Callable[[Pace | None], None]
    ) -> TrialData:
        for repeated in itertools.count():
            began_s = self.now_s()
            data = self._supervise(trial, allowance_s, on_pace)
            if not deserves_another_launch(data, self.request, repeated):
                break
            self.clock.give_back(self.now_s() - began_s)
            self.progress(Notice("The job was paused, so this launch is measured again."))
        # The clock has seen for itself when this process stood still, but not when the job did.
        stops_s = (sum(p.length_s for p in pauses if p.what == "job") for pauses in data.pauses)
        self.clock.give_back(max(stops_s, default=0.0))
        return data

    def _supervise(
        self, trial: Trial, allowance_s: float, on_pace: Callable[[Pace | None], None]
    ) -> TrialData:
        assert self.setup.hardware
        root, plan = self.writer.folder / layout.TRIALS, self.setup.plan.for_trial(trial)
        uuids = defaults.uuids_in_use(self.setup.hardware, plan, trial.devices)
        # Only a command uses it, whose pace is in its lines and not in records of steps.
        window = from_log.Window(trial, self.request, allowance_s, self.progress)
        return supervise(
            self.agent,
            trial,
            self.request,
            plan,
            root=root,
            allowance_s=allowance_s,
            uuids=uuids,
            on_pace=lambda pace: on_pace(pace or window.pace),
            cluster=self.cluster,
            is_enough=window,
            guard=self.guard,
        )


def header_for(command: Command, request: Request) -> Header:
    environ = environment.recorded({**os.environ, **placeholders.fixed_variables(request)})
    host = replace(machine.describe(), environ=environ)
    header = new_header(command, request, _source_hash(request), host)
    return replace(header, masked_digests=digests.of_masked_values(request))


@contextmanager
def open_session(
    command: Command,
    request: Request,
    out: Path | None,
    resume: bool,
    progress: Progress,
    agent: Agent | None = None,
    place: Place | None = None,
) -> Iterator[Session]:
    """An agent that is passed in outlives the session, and saves the next one torch's import."""
    clock = PauseWatch()
    began_s = clock.now_s()
    header = header_for(command, request)
    if resume and out is None:
        out = _latest_like(header)
    with ExitStack() as stack:
        stack.enter_context(clock.watching())
        label = Path(request.job.source).stem if request.job.source else request.job.target
        writer = stack.enter_context(closing(RunWriter(out, label)))
        stored = read_run(writer.folder) if resume and writer.holds_run else None
        if stored is None:
            writer.begin(header)
        elif changed := resuming.obstacles(stored, request, header):
            raise UsageError(f"Cannot resume {out}: {humanize.series(changed)}.", _START_ANEW)
        progress(Opened(writer.folder))
        cluster = None
        protection = stack.enter_context(ExitStack())
        try:
            guard = protection.enter_context(guarding(request, writer.folder))
            if request.job.kind == "command":
                agent, hardware = None, from_log.find_hardware(request)
            else:
                progress(Tick("loading torch"))
                agent = agent or stack.enter_context(preflight.new_agent(request))
                hardware = preflight.find_hardware(agent, request, guard)
            if place and place.nodes > 1:
                joining_s = clock.now_s()
                cluster = stack.enter_context(
                    nodes.lead(header, request, hardware, place, progress)
                )
                # Waiting for a late node is not the measurement's time.
                began_s += clock.now_s() - joining_s
            others = cluster.others if cluster else []
            setup = stored.setup if stored else None
            if setup is None:
                settling_s = clock.now_s()
                setup = preflight.settle(agent, request, header, hardware, progress, others, guard)
                if request.batch_size == "max":
                    # Nor is the search, which would leave the windows too short.
                    began_s += clock.now_s() - settling_s
                writer.write_setup(setup)
            elif setup.hardware != hardware or _kinds(setup.nodes[1:]) != _kinds(others):
                message = f"Cannot resume {out}: the devices or torch's version have changed."
                raise UsageError(message, _START_ANEW)
        except UsageError:
            if stored is None:
                protection.close()
                writer.abandon()
            raise
        # A stored plan's secrets are masked.
        plan = replace(setup.plan, options={**setup.plan.options, **request.options})
        if request.data != SYNTHETIC_JPEG:
            plan = replace(plan, data=request.data)
        for note in plan.notes:
            progress(Notice(note))
        setup, launches = replace(setup, plan=plan), dict(stored.trials) if stored else {}
        yield Session(
            request, setup, writer, agent, progress, began_s, cluster, launches, guard, clock
        )


def _kinds(others: Sequence[Node]) -> list[list[str | None]]:
    return [[card.name for card in node.hardware.cards] for node in others]


def _source_hash(request: Request) -> str | None:
    if request.job.source is None:
        return None
    try:
        return hashlib.sha256(Path(request.job.source).read_bytes()).hexdigest()
    except OSError as error:
        message = f"Cannot read {request.job.source}: {error.strerror}."
        raise UsageError(message, "Check the path and its rights.") from error


def _latest_like(header: Header) -> Path:
    """The newest run of this target. Its settings are checked like those of any other."""
    for path in sorted(RUNS.glob(f"*/{layout.HEADER}"), key=lambda p: -p.stat().st_mtime_ns):
        try:
            stored = read_header(path.parent)
        except UsageError:
            continue
        if (stored.command, stored.job.target) == (header.command, header.job.target):
            return path.parent
    message = f"{RUNS}/ holds no run of {header.job.target} to resume."
    raise UsageError(message, "Name the run's folder with --out, or drop --resume.")
