"""A node other than 0 during one launch: it passes on what its ranks record, and obeys."""

from pathlib import Path

from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch.nodes import wire
from scalebench.launch.processes import POLL_S, Processes

_PIECE_BYTES = 1 << 20
_LOG_TAIL_BYTES = 4 << 20


def next_order(channel: wire.Channel, timeout_s: float) -> wire.Message | None:
    """Raises if node 0 has given up, or is lost."""
    message = channel.receive(timeout_s)
    if isinstance(message, wire.GaveUp):
        kind = UsageError if message.is_mistake else ScalebenchError
        raise kind(message.message, message.remedy)
    if channel.lost == "silent":
        raise ScalebenchError(
            f"This node is cut off from node 0: nothing came from it for {channel.silence_s:g} s.",
            "Check the network. Node 0 keeps what was measured, and --resume finishes it.",
        )
    if channel.lost:
        raise ScalebenchError(
            "Node 0 hung up.", "See its output, and check that --master-port is scalebench's."
        )
    return message


class _Mirror:
    def __init__(self, channel: wire.Channel, folder: Path, node: int, ranks: range) -> None:
        self._channel, self._folder, self._node, self._ranks = channel, folder, node, ranks
        self._offsets: dict[Path, int] = {}

    def send(self, *kinds: wire.FileKind) -> None:
        for kind in kinds:
            for rank in self._ranks[:1] if kind == "telemetry" else self._ranks:
                path = wire.file_of(kind, self._folder, self._node, rank)
                if path.exists():
                    self._send_new(kind, rank, path)

    def _send_new(self, kind: wire.FileKind, rank: int, path: Path) -> None:
        start = max(0, path.stat().st_size - _LOG_TAIL_BYTES) if kind in ("log", "nccl") else 0
        with path.open("rb") as file:
            file.seek(self._offsets.get(path, start))
            while piece := file.read(_PIECE_BYTES):
                self._channel.send(wire.Data(kind, rank, piece))
            self._offsets[path] = file.tell()


def relay(channel: wire.Channel, ranks: Processes, folder: Path, node: int) -> wire.Done | None:
    """Until node 0 ends the launch; or the sweep, if it has given this node up."""
    mirror, told = _Mirror(channel, folder, node, ranks.ranks), set[int]()
    while True:
        ranks.listen(POLL_S)
        # Records go before the news of an exit, by which they are judged.
        mirror.send("steps", "records", "telemetry")
        for rank in ranks.codes.keys() - told:
            channel.send(wire.Exit(rank, ranks.codes[rank], ranks.oom_kills()))
            told.add(rank)
        order = next_order(channel, 0)
        if isinstance(order, wire.Question):
            answers = ranks.stacks()
            mirror.send("records")
            channel.send(wire.Answers(answers))
        elif isinstance(order, wire.End | wire.Done):
            break
    ranks.kill()
    try:
        ranks.reap()
    finally:
        # Logs go last, so that they take no bandwidth from the measurement.
        mirror.send("steps", "records", "telemetry", "log", "nccl", "trace")
    channel.send(wire.Ended())
    return order if isinstance(order, wire.Done) else None
