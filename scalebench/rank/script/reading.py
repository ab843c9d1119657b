"""Runs a script until its first update shows which DataLoader it trains on, and times that."""

from torch import nn

from scalebench.errors import UsageError
from scalebench.rank import reader
from scalebench.rank.clock import HostClock
from scalebench.rank.runtime import Rank
from scalebench.rank.script import inspection
from scalebench.rank.script.controls import StopScript
from scalebench.rank.script.observer import Observer, Update
from scalebench.records import Finished
from scalebench.workload import Workload


class ReaderSearch:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self.observer = Observer(HostClock(rank.out.write), self._on_step, rank.alive)
        self._finished: Finished | None = None

    def _on_step(self, update: Update) -> None:
        """From within the script, while the files and connections of its dataset are open."""
        rank, observer = self._rank, self.observer
        device = inspection.device_in_use(rank, observer.lead())
        stream = observer.counter.training
        if not rank.group.least(stream is not None) or stream is None:
            raise UsageError(
                "The script trains on no DataLoader, or not on every rank, so it has no loader "
                "settings to search.",
                "`scalebench run --explain` shows what its own reader costs.",
            )
        rank.out.write(inspection.describe(observer, update))
        observer.active = False
        data_alone = Workload(model=nn.Identity(), data=stream.loader, loss=nn.functional.mse_loss)
        self._finished = reader.search_settings(
            rank, stream.loader, data_alone, HostClock(rank.out.write), device
        )
        raise StopScript

    def finish(self) -> Finished:
        if self._finished is None:
            raise UsageError(*inspection.NO_STEP)
        return self._finished
