"""Node 0's view of the other nodes, whose records it copies into the one run folder."""

import time
from pathlib import Path

from msgspec.structs import replace

from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch.nodes import wire
from scalebench.launch.nodes.place import Place
from scalebench.launch.processes import POLL_S, REAP_S, Processes
from scalebench.records import LostNode, Node, RankExit
from scalebench.results import Saved
from scalebench.settings.plan import Plan, Trial
from scalebench.store.files import append_bytes

_PATIENCE_S = 2 * REAP_S


class _Peer:
    def __init__(self, node: int, channel: wire.Channel, about: Node) -> None:
        self.node, self.channel, self.about = node, channel, about
        self.gave_up: str | None = None

    @property
    def lost(self) -> LostNode | None:
        silent = self.channel.lost == "silent" and not self.gave_up
        how = f"gave up: {self.gave_up}" if self.gave_up else "hung up: its scalebench has ended."
        if silent:
            how = f"was cut off: nothing came from it for {self.channel.silence_s:g} s."
        message = f"Node {self.node} ({self.about.machine.host}) {how}"
        return LostNode(self.node, message, silent) if self.gave_up or self.channel.lost else None


class RemoteRanks(Processes):
    """The ranks of one launch on another node."""

    def __init__(self, peer: _Peer, ranks: range, folder: Path) -> None:
        super().__init__(ranks)
        self._oom_kills: int | None = None
        self._peer, self._folder = peer, folder
        self._answers: dict[int, RankExit] | None = None
        self._ended = False

    def lost(self) -> LostNode | None:
        return self._peer.lost

    def oom_kills(self) -> int | None:
        return self._oom_kills

    def listen(self, timeout_s: float) -> None:
        while message := self._peer.channel.receive(timeout_s):
            timeout_s = 0
            match message:
                case wire.Data(kind, rank, content) if rank in self.ranks:
                    append_bytes(wire.file_of(kind, self._folder, self._peer.node, rank), content)
                case wire.Exit(rank, code, oom_kills) if rank in self.ranks:
                    self.codes[rank], self._oom_kills = code, oom_kills
                case wire.Answers(ranks):
                    self._answers = {rank: ranks[rank] for rank in self.ranks if rank in ranks}
                case wire.Ended():
                    self._ended = True
                case wire.GaveUp(text):
                    self._peer.gave_up = text

    def stacks(self) -> dict[int, RankExit]:
        self._peer.channel.send(wire.Question())
        deadline_s = time.monotonic() + _PATIENCE_S
        while self._answers is None and self._may_wait(deadline_s):
            self.listen(POLL_S)
        return self._answers or {}

    def kill(self) -> None:
        self._peer.channel.send(wire.End())

    def reap(self) -> None:
        deadline_s = time.monotonic() + _PATIENCE_S
        while not self._ended and self._may_wait(deadline_s):
            self.listen(POLL_S)

    def _may_wait(self, deadline_s: float) -> bool:
        if time.monotonic() > deadline_s:
            self._peer.gave_up = f"It did not answer for {_PATIENCE_S:g} s, though it is connected."
        return not self.lost()


class Cluster:
    def __init__(self, place: Place, joined: dict[int, tuple[wire.Channel, wire.Hello]]) -> None:
        self._peers = [_Peer(n, joined[n][0], joined[n][1].about) for n in sorted(joined)]
        # The port is free again once all have joined, and the others are known to reach it.
        self.meeting = self._peers[0].channel.own_address, place.port
        self._final_message: wire.Message = wire.GaveUp("Node 0 stopped.", "See its output.")

    @property
    def others(self) -> list[Node]:
        return [peer.about for peer in self._peers]

    def start(
        self, trial: Trial, plan: Plan, folder: Path, allowance_s: float
    ) -> list[RemoteRanks]:
        """On the nodes that this size needs. The rest hear nothing, and stay asleep."""
        needed = self._peers[: plan.nodes_for(trial.devices) - 1]
        numbers = replace(plan, device_ids=(), data=None, options={}, notes=())
        for peer in needed:
            peer.channel.send(wire.Start(trial, numbers, allowance_s))
        return [RemoteRanks(p, plan.ranks_on(p.node, trial.devices), folder) for p in needed]

    def share(self, report: Saved) -> None:
        """So that every node ends as node 0 does."""
        self._final_message = wire.Done(report)

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ScalebenchError):
            is_mistake = isinstance(error, UsageError)
            self._final_message = wire.GaveUp(
                f"On node 0: {error.message}", error.remedy, is_mistake
            )
        elif isinstance(error, KeyboardInterrupt):
            self._final_message = wire.GaveUp("Node 0 was interrupted.", "It has saved the run.")
        for peer in self._peers:
            peer.channel.send(self._final_message)
            peer.channel.hang_up()
        deadline_s = time.monotonic() + 5
        for peer in self._peers:
            peer.channel.close(max(0, deadline_s - time.monotonic()))
