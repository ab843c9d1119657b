"""Sees one launch through: starts it, watches it, ends it and records how it ended."""

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from scalebench.launch import lifeline
from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.messages import QUESTION, Pids, stack_file
from scalebench.launch.telemetry import Telemetry
from scalebench.launch.watchdog import Pace, Watchdog
from scalebench.probes import host
from scalebench.records import Ending, RankExit
from scalebench.spec import Launch, Plan, Request, Trial
from scalebench.store import layout
from scalebench.store.files import write_whole
from scalebench.store.reading import TrialData, read_trial
from scalebench.store.writing import new_attempt

_POLL_S = 0.1
_GRACE_S = 0.3
"""After a first failure: a killed rank's exit may be reported later than its peers' errors."""
_ANSWER_S = 0.5
_REAP_S = 30.0


def supervise(
    agent: Agent,
    trial: Trial,
    request: Request,
    plan: Plan,
    *,
    root: Path | None = None,
    allowance_s: float = 0.0,
    uuids: Sequence[str] = (),
    on_pace: Callable[[Pace | None], None] = lambda pace: None,
) -> TrialData:
    """Runs a trial in a new folder under `root`, or in the agent's scratch if it is not kept."""
    folder = new_attempt(root or agent.scratch / trial.task, trial)
    scratch = Path(tempfile.mkdtemp(dir=agent.scratch))
    launch = Launch(
        trial=trial,
        request=request,
        plan=plan,
        folder=str(folder.resolve()),
        allowance_s=allowance_s,
        cwd=request.cwd or os.getcwd(),
        environ=agent.environment_changes(),
        scratch=str(scratch),
    )
    with closing(Telemetry(folder, uuids)) as telemetry:
        _Supervisor(agent, launch, telemetry, on_pace).run()
    for temporary in (scratch, folder / layout.SHADOW):
        shutil.rmtree(temporary, ignore_errors=True)
    data = read_trial(folder)
    assert data
    return data


class _Supervisor:
    def __init__(
        self,
        agent: Agent,
        launch: Launch,
        telemetry: Telemetry,
        on_pace: Callable[[Pace | None], None],
    ) -> None:
        self._agent = agent
        self._launch = launch
        self._telemetry = telemetry
        self._on_pace = on_pace
        self._folder = Path(launch.folder)
        self._scratch = Path(launch.scratch)
        self._ranks = range(launch.trial.devices)
        self._began_s = time.monotonic()
        self._oom_kills = host.oom_kills()
        self._watchdog = Watchdog(self._folder, len(self._ranks), launch.request, self._began_s)
        self._pids: tuple[int, ...] = ()
        self._codes: dict[int, int] = {}

    @property
    def _alive(self) -> set[int]:
        return set(self._ranks) - self._codes.keys()

    def run(self) -> None:
        os.mkfifo(self._scratch / QUESTION, 0o600)
        with ExitStack() as stack:
            stack.callback(os.close, lifeline.hold(self._scratch))
            try:
                self._agent.start(self._launch)
                ending = self._watch()
            except KeyboardInterrupt:
                write_whole(self._folder / layout.ENDING, self._ending("interrupted"))
                raise
            except AgentDied:
                write_whole(self._folder / layout.ENDING, self._ending("launcher-died"))
                raise
        # The lifeline has killed what was left. The next launch must find the devices free.
        self._wait(_REAP_S)
        write_whole(self._folder / layout.ENDING, ending)
        if self._alive:
            raise AgentDied(
                f"Rank {min(self._alive)} is still there {_REAP_S:.0f} s after it was killed.",
                "It is probably stuck in a driver or a file system; see the kernel's log.",
            )

    def _listen(self, timeout_s: float) -> None:
        for event in self._agent.events(timeout_s):
            if isinstance(event, Pids):
                self._pids = event.pids
            else:
                self._codes[event.rank] = event.code

    def _wait(self, limit_s: float) -> None:
        deadline_s = time.monotonic() + limit_s
        while self._alive and (left_s := deadline_s - time.monotonic()) > 0:
            self._listen(min(left_s, _POLL_S))

    def _watch(self) -> Ending:
        watchdog = self._watchdog
        while True:
            self._listen(_POLL_S)
            now_s = time.monotonic()
            watchdog.look(now_s)
            clean = {r for r, code in self._codes.items() if code == 0} & watchdog.finished
            if watchdog.raised or self._codes.keys() - clean:
                self._wait(_GRACE_S)
                return self._ending("failed")
            if not self._alive:
                return self._ending("exited")
            if watchdog.overdue(now_s, self._alive):
                return self._question_ranks(now_s)
            self._telemetry.sample_if_due(set(self._pids))
            self._on_pace(watchdog.pace())

    def _question_ranks(self, now_s: float) -> Ending:
        """Before a stalled launch is killed, has each rank say where it is."""
        stopped = [host.is_stopped(pid) for pid in self._pids] or [False for _ in self._ranks]
        question = os.open(self._scratch / QUESTION, os.O_RDWR)
        for rank in self._alive if self._pids else ():
            with suppress(ProcessLookupError):
                os.kill(self._pids[rank], signal.SIGUSR1)
        time.sleep(_ANSWER_S)
        os.close(question)
        ranks = tuple(
            RankExit(
                self._codes.get(rank),
                stopped[rank],
                now_s - self._watchdog.progress_s[rank],
                self._stack(rank),
            )
            for rank in self._ranks
        )
        reason = "stalled" if self._watchdog.under_way else "no-start"
        return self._ending(reason, ranks, self._watchdog.limit_s)

    def _stack(self, rank: int) -> tuple[str, ...]:
        """The main thread's frames, innermost first. The whole dump goes to the rank's log."""
        try:
            dump = (self._scratch / stack_file(rank)).read_text(errors="replace")
            with layout.rank_log(self._folder, rank).open("a") as log:
                log.write(f"\nscalebench ended this launch as stalled. This rank was at:\n{dump}")
        except OSError:
            return ()
        # faulthandler lists the main thread last.
        lines = dump.strip().rpartition("\n\n")[2].splitlines()
        return tuple(line.strip() for line in lines if line.lstrip().startswith("File "))

    def _ending(
        self, reason: Any, ranks: tuple[RankExit, ...] = (), limit_s: float | None = None
    ) -> Ending:
        before, after = self._oom_kills, host.oom_kills()
        return Ending(
            reason=reason,
            ranks=ranks or tuple(RankExit(self._codes.get(rank)) for rank in self._ranks),
            wall_s=time.monotonic() - self._began_s,
            limit_s=limit_s,
            oom_kills=None if before is None or after is None else after - before,
        )
