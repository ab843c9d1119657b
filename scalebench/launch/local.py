"""The ranks of one launch on this node: starts them, hears them end, questions and kills them."""

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from scalebench.launch import lifeline
from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.messages import QUESTION, Launch, Pids, stack_file
from scalebench.launch.telemetry import Telemetry
from scalebench.probes import host
from scalebench.records import LostNode, RankExit
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout

POLL_S = 0.1
REAP_S = 30.0
_ANSWER_S = 0.5


def unkillable(who: str) -> AgentDied:
    return AgentDied(
        f"{who} is still there {REAP_S:.0f} s after it was killed.",
        "It is probably stuck in a driver or a file system; see the kernel's log.",
    )


class LocalRanks:
    lost: LostNode | None = None

    def __init__(self, agent: Agent, launch: Launch, telemetry: Telemetry) -> None:
        self.ranks = launch.ranks
        self.codes: dict[int, int] = {}
        self._agent, self._telemetry = agent, telemetry
        self._folder, self._scratch = Path(launch.folder), Path(launch.scratch)
        self._pids: dict[int, int] = {}
        self._oom_kills = host.oom_kills()
        os.mkfifo(self._scratch / QUESTION, 0o600)
        self._held: int | None = lifeline.hold(self._scratch)

    @property
    def alive(self) -> set[int]:
        return set(self.ranks) - self.codes.keys()

    @property
    def oom_kills(self) -> int | None:
        return host.oom_kills_since(self._oom_kills)

    def listen(self, timeout_s: float) -> None:
        for event in self._agent.events(timeout_s):
            if isinstance(event, Pids):
                self._pids = dict(zip(self.ranks, event.pids, strict=True))
            else:
                self.codes[event.rank] = event.code
        if self.alive and self._held is not None:
            self._telemetry.sample_if_due(set(self._pids.values()))

    def question(self) -> dict[int, RankExit]:
        """Before a stalled launch is killed, has each rank say where it is."""
        stopped = {rank for rank, pid in self._pids.items() if host.is_stopped(pid)}
        question = os.open(self._scratch / QUESTION, os.O_RDWR)
        for rank in self.alive & self._pids.keys():
            with suppress(ProcessLookupError):
                os.kill(self._pids[rank], signal.SIGUSR1)
        time.sleep(_ANSWER_S)
        os.close(question)
        return {
            rank: RankExit(self.codes.get(rank), rank in stopped, stack=self._stack(rank))
            for rank in self.ranks
        }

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

    def kill(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None

    def reap(self) -> None:
        """The next launch must find the devices free."""
        deadline_s = time.monotonic() + REAP_S
        while self.alive and time.monotonic() < deadline_s:
            self.listen(POLL_S)


@contextmanager
def started(
    agent: Agent,
    trial: Trial,
    request: Request,
    plan: Plan,
    folder: Path,
    *,
    allowance_s: float,
    uuids: Sequence[str],
    node: int = 0,
    meeting: tuple[str, int] | None = None,
) -> Iterator[LocalRanks]:
    """`meeting` is where rank 0 listens, if the launch spans nodes."""
    scratch = Path(tempfile.mkdtemp(dir=agent.scratch))
    launch = Launch(
        trial=trial,
        request=replace(request, **dict(trial.variant)),
        plan=plan.for_trial(trial),
        folder=str(folder.resolve()),
        allowance_s=allowance_s,
        cwd=request.job.cwd or os.getcwd(),
        environ=agent.environment_changes(meeting),
        scratch=str(scratch),
        node=node,
        store=meeting,
    )
    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry(folder, uuids, node)))
        ranks = LocalRanks(agent, launch, telemetry)
        stack.callback(ranks.kill)
        agent.start(launch)
        yield ranks
    for temporary in (scratch, folder / layout.SHADOW):
        shutil.rmtree(temporary, ignore_errors=True)
