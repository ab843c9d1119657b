"""Sees one launch through, on all its nodes: watches it, ends it and records how it ended."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from scalebench.launch import protecting
from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.command import IsEnough
from scalebench.launch.nodes.leader import Cluster
from scalebench.launch.processes import POLL_S, Processes
from scalebench.launch.start import started
from scalebench.launch.watchdog import Pace, Watchdog
from scalebench.protection.guard import Guard
from scalebench.records import Ending, RankExit, Reason
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import write_whole
from scalebench.store.reading import TrialData, read_trial
from scalebench.store.writing import new_attempt
from scalebench.text import humanize

_GRACE_S = 0.3
"""After a first failure: a killed rank's exit may be reported later than its peers' errors."""
_GRACE_ACROSS_NODES_S = 1.5
_TELL_OF_STOP_S = 5.0


def supervise(
    agent: Agent | None,
    trial: Trial,
    request: Request,
    plan: Plan,
    *,
    root: Path | None = None,
    allowance_s: float = 0.0,
    uuids: Sequence[str] = (),
    on_pace: Callable[[Pace | None], None] = lambda pace: None,
    cluster: Cluster | None = None,
    is_enough: IsEnough = lambda reader: False,
    guard: Guard | None = None,
) -> TrialData:
    """Runs a trial in a new folder under `root`, or in the agent's scratch if it is not kept."""
    if root is None:
        assert agent
        root = agent.scratch / trial.task
    copies = trial.devices if plan.emulates(trial.devices) else 1
    while True:
        folder = new_attempt(root, trial, plan)
        remote = cluster.start(trial, plan, folder, allowance_s) if cluster else []
        with started(
            agent,
            trial,
            request,
            plan,
            folder,
            allowance_s=allowance_s,
            uuids=uuids,
            meeting=cluster.meeting if cluster and remote else None,
            is_enough=is_enough,
            guard=guard,
        ) as local:
            _Supervisor([local, *remote], folder, request, on_pace, guard, copies).run()
        data = read_trial(folder)
        assert data and data.ending
        if not (guard and guard.deserves_retry and data.ending.reason == "failed"):
            return data


class _Supervisor:
    def __init__(
        self,
        nodes: Sequence[Processes],
        folder: Path,
        request: Request,
        on_pace: Callable[[Pace | None], None],
        guard: Guard | None,
        copies: int = 1,
    ) -> None:
        self._nodes, self._guard = nodes, guard
        self._folder = folder
        self._on_pace = on_pace
        self._ranks = range(self._nodes[-1].ranks.stop)
        self._pauses, self._longest_stop_s = nodes[0].pauses, request.start_timeout
        self._has_told_of_stop = False
        self._began_s = self._pauses.now_s()
        self._watchdog = Watchdog(folder, len(self._ranks), request, self._began_s, copies)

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
        try:
            for node in self._nodes:
                node.kill()
            # This node last, as its failure to end must not cost the others' logs.
            for node in reversed(self._nodes):
                node.reap()
        finally:
            write_whole(self._folder / layout.ENDING, self._with_protection(ending))

    def _with_protection(self, ending: Ending) -> Ending:
        if self._guard is None:
            return ending
        refused = protecting.refused_write(self._guard, self._folder, ending.reason == "failed")
        return replace(ending, protection=self._guard.choice.kind, refused_write=refused)

    def _listen(self) -> None:
        local, *remote = self._nodes
        local.listen(POLL_S)
        for node in remote:
            node.listen(0)

    def _watch(self) -> Ending:
        watchdog = self._watchdog
        while True:
            self._listen()
            now_s = self._pauses.now_s()
            watchdog.look(now_s)
            states = {node.state(watchdog.finished) for node in self._nodes}
            if states == {"exited"}:
                return self._ending("exited")
            if watchdog.raised or "failed" in states:
                grace_s = _GRACE_ACROSS_NODES_S if len(self._nodes) > 1 else _GRACE_S
                until_s = time.monotonic() + grace_s
                while self._alive and time.monotonic() < until_s:
                    self._listen()
                return self._ending("failed")
            if watchdog.overdue(now_s, self._alive):
                return self._stalled(now_s)
            if self._pauses.held_s > self._longest_stop_s:
                return self._ending("stopped", limit_s=self._longest_stop_s)
            self._tell_of_stop()
            self._on_pace(watchdog.pace())

    def _tell_of_stop(self) -> None:
        is_long = self._pauses.held_s > _TELL_OF_STOP_S
        if is_long and not self._has_told_of_stop:
            message = "The job is stopped. scalebench waits up to %s for it to be continued."
            logging.getLogger("scalebench").warning(
                message, humanize.duration(self._longest_stop_s)
            )
        self._has_told_of_stop = is_long

    def _stalled(self, now_s: float) -> Ending:
        # All at once, since each node takes a moment to answer, or a minute if it is lost.
        with ThreadPoolExecutor(len(self._nodes)) as pool:
            by_node = list(pool.map(lambda node: node.stacks(), self._nodes))
        answers = {rank: exit_ for stacks in by_node for rank, exit_ in stacks.items()}
        ranks = tuple(
            replace(answers.get(rank, RankExit(None)), idle_s=now_s - progress_s)
            for rank, progress_s in enumerate(self._watchdog.progress_s)
        )
        reason: Reason = "stalled" if self._watchdog.under_way else "no-start"
        return self._ending(reason, ranks, self._watchdog.limit_s)

    def _ending(
        self, reason: Reason, ranks: tuple[RankExit, ...] = (), limit_s: float | None = None
    ) -> Ending:
        kills = [kills for node in self._nodes if (kills := node.oom_kills()) is not None]
        lost = next(filter(None, (node.lost() for node in self._nodes)), None)
        codes = self._codes
        # When a node is lost, the other ranks' errors and stalls are only its effects.
        is_cause = lost and reason in ("failed", "stalled", "no-start")
        return Ending(
            reason="node-lost" if is_cause else reason,
            ranks=ranks or tuple(RankExit(codes.get(rank)) for rank in self._ranks),
            wall_s=self._pauses.now_s() - self._began_s,
            limit_s=limit_s,
            oom_kills=sum(kills) if kills else None,
            lost=lost if is_cause else None,
            last_words=self._nodes[0].last_words(),
        )
