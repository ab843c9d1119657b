"""An emulated launch's one real rank keeps account of what stood in for the others."""

from scalebench.link_model import Network
from scalebench.rank.emulation.process_group import Wire, take_over_groups
from scalebench.records import Emulated


class Emulator:
    def __init__(self, network: Network) -> None:
        self.wire = Wire(network)
        take_over_groups(self.wire)
        self.readers = 1
        self.draws_in_step = self._steps = 0

    def step_ended(self) -> None:
        self._steps += 1
        self.draws_in_step = 0
        if self._steps == 1:
            # Set-up has broadcast the weights.
            self.wire.busy_s = [0.0 for _ in self.wire.busy_s]

    def record(self) -> Emulated:
        """Before any step has kept its gradients local."""
        expected_s, slowest_s, fastest_s = (s / max(1, self._steps - 1) for s in self.wire.busy_s)
        return Emulated(expected_s, slowest_s, fastest_s, self.readers)
