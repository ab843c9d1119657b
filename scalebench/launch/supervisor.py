"""Sees one launch through, on all its nodes: watches it, ends it and records how it ended."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.local import POLL_S, LocalRanks, started, unkillable
from scalebench.launch.nodes.leader import Cluster, RemoteRanks
from scalebench.launch.watchdog import Pace, Watchdog
from scalebench.records import Ending, RankExit, Reason
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import write_whole
from scalebench.store.reading import TrialData, read_trial
from scalebench.store.writing import new_attempt

_GRACE_S = 0.3
"""After a first failure: a killed rank's exit may be reported later than its peers' errors."""
_GRACE_ACROSS_NODES_S = 1.5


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
    cluster: Cluster | None = None,
) -> TrialData:
    """Runs a trial in a new folder under `root`, or in the agent's scratch if it is not kept."""
    folder = new_attempt(root or agent.scratch / trial.task, trial, plan)
    remote = cluster.start(trial, plan, folder, allowance_s) if cluster else []
    meeting = cluster.meeting if cluster and remote else None
    with started(
        agent, trial, request, plan, folder, allowance_s=allowance_s, uuids=uuids, meeting=meeting
    ) as local:
        _Supervisor(local, remote, folder, request, on_pace).run()
    data = read_trial(folder)
    assert data
    return data


class _Supervisor:
    def __init__(
        self,
        local: LocalRanks,
        remote: Sequence[RemoteRanks],
        folder: Path,
        request: Request,
        on_pace: Callable[[Pace | None], None],
    ) -> None:
        self._local, self._remote = local, remote
        self._nodes: list[LocalRanks | RemoteRanks] = [local, *remote]
        self._folder = folder
        self._on_pace = on_pace
        self._ranks = range(self._nodes[-1].ranks.stop)
        self._began_s = time.monotonic()
        self._watchdog = Watchdog(folder, len(self._ranks), request, self._began_s)

    @property
    def _codes(self) -> dict[int, int]:
        return {rank: code for node in self._nodes for rank, code in node.codes.items()}

    @property
    def _alive(self) -> set[int]:
        return set(self._ranks) - self._codes.keys()

    def run(self) -> None:
        try:
            ending = self._watch()
        except KeyboardInterrupt:
            write_whole(self._folder / layout.ENDING, self._ending("interrupted"))
            raise
        except AgentDied:
            write_whole(self._folder / layout.ENDING, self._ending("launcher-died"))
            raise
        for node in self._nodes:
            node.kill()
        for node in self._nodes:
            node.reap()
        write_whole(self._folder / layout.ENDING, ending)
        if self._local.alive:
            raise unkillable(f"Rank {min(self._local.alive)}")

    def _listen(self) -> None:
        self._local.listen(POLL_S)
        for node in self._remote:
            node.listen(0)

    def _watch(self) -> Ending:
        watchdog = self._watchdog
        while True:
            self._listen()
            now_s, codes = time.monotonic(), self._codes
            watchdog.look(now_s)
            clean = {rank for rank, code in codes.items() if code == 0} & watchdog.finished
            if len(clean) == len(self._ranks):
                return self._ending("exited")
            if watchdog.raised or codes.keys() - clean or any(n.lost for n in self._remote):
                until_s = now_s + (_GRACE_ACROSS_NODES_S if self._remote else _GRACE_S)
                while self._alive and time.monotonic() < until_s:
                    self._listen()
                return self._ending("failed")
            if watchdog.overdue(now_s, self._alive):
                return self._question_ranks(now_s)
            self._on_pace(watchdog.pace())

    def _question_ranks(self, now_s: float) -> Ending:
        for remote in self._remote:
            remote.ask()
        answers = {rank: exit_ for node in self._nodes for rank, exit_ in node.question().items()}
        ranks = tuple(
            replace(answers.get(rank, RankExit(None)), idle_s=now_s - progress_s)
            for rank, progress_s in enumerate(self._watchdog.progress_s)
        )
        reason: Reason = "stalled" if self._watchdog.under_way else "no-start"
        return self._ending(reason, ranks, self._watchdog.limit_s)

    def _ending(
        self, reason: Reason, ranks: tuple[RankExit, ...] = (), limit_s: float | None = None
    ) -> Ending:
        kills = [kills for node in self._nodes if (kills := node.oom_kills) is not None]
        lost = next((node.lost for node in self._remote if node.lost), None)
        codes = self._codes
        # Whatever the other ranks did then, they did because of it.
        is_cause = lost and reason in ("failed", "stalled", "no-start")
        return Ending(
            reason="node-lost" if is_cause else reason,
            ranks=ranks or tuple(RankExit(codes.get(rank)) for rank in self._ranks),
            wall_s=time.monotonic() - self._began_s,
            limit_s=limit_s,
            oom_kills=sum(kills) if kills else None,
            lost=lost if is_cause else None,
        )
