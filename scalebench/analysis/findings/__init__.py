"""Each rule looks at one size and yields what its evidence supports. See docs/findings.md."""

import importlib
import pkgutil
from collections.abc import Sequence

from scalebench.analysis.findings.rules import RULES, Evidence
from scalebench.analysis.findings.unexplained import unexplained
from scalebench.results import Finding

# A rule registers itself when its module is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def find(sizes: Sequence[Evidence]) -> tuple[Finding, ...]:
    """Most costly first. What ends the job leads, and those with no measured cost come last."""
    found = [finding for size in sizes for rule in RULES for finding in rule.findings(size)]
    found += [finding for size in sizes for finding in unexplained(size, found)]
    found.sort(key=lambda f: (f.id != "memory-growth", -(f.cost or 0), -f.devices))
    return tuple(found)
