"""The ranks of one launch on this node: starts them, hears them end, questions and kills them."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from scalebench.launch import lifeline
from scalebench.launch.messages import QUESTION, Event, Launch, Spawned, printed_file, stack_file
from scalebench.launch.pauses import PauseWatch
from scalebench.launch.processes import POLL_S, REAP_S, Processes, unkillable
from scalebench.launch.telemetry import Telemetry
from scalebench.probes import host
from scalebench.records import RankExit
from scalebench.settings.masking import masked_text
from scalebench.store import layout
from scalebench.store.masked_log import MaskedLog
from scalebench.text.nccl_lines import last_error

_ANSWER_S = 0.5
_PIECE_BYTES = 1 << 18


class Starter(Protocol):
    """The agent, or the hook in a command of the user's."""

    def start(self, launch: Launch) -> None: ...

    def events(self, timeout_s: float) -> list[Event]: ...


class LocalRanks(Processes):
    def __init__(self, launch: Launch, telemetry: Telemetry, starter: Starter) -> None:
        super().__init__(launch.ranks)
        self.pids: dict[int, int] = {}
        self.pauses = PauseWatch(self._living_pids)
        self.folder, self._scratch = Path(launch.folder), Path(launch.scratch)
        self._starter, self._telemetry = starter, telemetry
        self._logs = {rank: MaskedLog(layout.rank_log(self.folder, rank)) for rank in self.ranks}
        self._copied_bytes = dict.fromkeys(self.ranks, 0)
        os.mkfifo(self._scratch / QUESTION, 0o600)
        self._lifeline = os.fdopen(lifeline.hold(self._scratch), "rb")
        starter.start(launch)

    def _living_pids(self) -> list[int]:
        # A copy, as another thread asks.
        return [pid for rank, pid in self.pids.copy().items() if rank not in self.codes]

    def listen(self, timeout_s: float) -> None:
        for event in self._starter.events(timeout_s):
            if isinstance(event, Spawned):
                self.pids[event.rank] = event.pid
            else:
                self.codes[event.rank] = event.code
        if self.alive and not self._lifeline.closed:
            self._telemetry.sample_if_due(self.pids)
        self._copy_logs()

    def _copy_logs(self) -> bool:
        """A piece of each, so that a flood cannot hold up the supervisor. True if there was any."""
        copied_before = sum(self._copied_bytes.values())
        for rank, log in self._logs.items():
            with (
                suppress(FileNotFoundError),
                (self._scratch / printed_file(rank)).open("rb") as file,
            ):
                file.seek(self._copied_bytes[rank])
                log.write(file.read(_PIECE_BYTES))
                self._copied_bytes[rank] = file.tell()
        return sum(self._copied_bytes.values()) > copied_before

    def stacks(self) -> dict[int, RankExit]:
        stopped = {rank for rank, pid in self.pids.items() if host.is_stopped(pid)}
        question = os.open(self._scratch / QUESTION, os.O_RDWR)
        for rank in self.alive & self.pids.keys():
            with suppress(ProcessLookupError):
                os.kill(self.pids[rank], signal.SIGUSR1)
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
            with (self._scratch / printed_file(rank)).open("a") as log:
                log.write(f"\nscalebench ended this launch as stalled. This rank was at:\n{dump}")
        except OSError:
            return ()
        # faulthandler lists the main thread last.
        lines = dump.strip().rpartition("\n\n")[2].splitlines()
        return tuple(line.strip() for line in lines if line.lstrip().startswith("File "))

    def last_words(self) -> str | None:
        """NCCL's own account of an error, which a rank that it aborted could not record."""
        aborted = [rank for rank, code in self.codes.items() if code == -signal.SIGABRT]
        if not aborted:
            return None
        try:
            with (self._scratch / printed_file(min(aborted))).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _PIECE_BYTES))
                return last_error(masked_text(file.read().decode(errors="replace")))
        except OSError:
            return None

    def kill(self) -> None:
        self._lifeline.close()

    def reap(self) -> None:
        deadline_s = time.monotonic() + REAP_S
        while self.alive and time.monotonic() < deadline_s:
            self.listen(POLL_S)
        self._finish_logs(deadline_s)
        if self.alive:
            raise unkillable(f"Rank {min(self.alive)}")

    def _finish_logs(self, deadline_s: float) -> None:
        while self._copy_logs() and time.monotonic() < deadline_s:
            pass
        for log in self._logs.values():
            log.flush()
