"""Each rule looks at one size and yields what its evidence supports. See docs/findings.md."""

from collections.abc import Sequence

from scalebench.analysis.findings import communication, habits, machine, over_time, reader, scaling
from scalebench.analysis.findings.evidence import Evidence
from scalebench.results import Finding

RULES = (
    reader.reader_bound,
    communication.communication_bound,
    scaling.straggler,
    scaling.contention,
    scaling.small_batch,
    over_time.slowdown,
    over_time.epoch_restart,
    over_time.periodic_stall,
    over_time.non_finite_loss,
    habits.habits,
    machine.oversubscribed,
    machine.noisy_machine,
    machine.throttling,
    machine.debug_setting,
    machine.slow_transport,
    machine.wrong_result,
)


def find(sizes: Sequence[Evidence]) -> tuple[Finding, ...]:
    return ranked([finding for size in sizes for rule in RULES for finding in rule(size)])


def ranked(found: Sequence[Finding]) -> tuple[Finding, ...]:
    """Most costly first; those whose cost was not measured come last."""
    return tuple(sorted(found, key=lambda finding: (-(finding.cost or 0), -finding.devices)))
