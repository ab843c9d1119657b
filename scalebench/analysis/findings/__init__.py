"""Each rule looks at one size and yields what its evidence supports. See docs/findings.md."""

import importlib
import pkgutil
from collections.abc import Sequence

from scalebench.analysis.findings.rules import RULES, Evidence
from scalebench.results import Finding

# A rule registers itself when its module is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def find(sizes: Sequence[Evidence]) -> tuple[Finding, ...]:
    """Most costly first; those whose cost was not measured come last."""
    found = [finding for size in sizes for rule in RULES for finding in rule.findings(size)]
    return tuple(sorted(found, key=lambda finding: (-(finding.cost or 0), -finding.devices)))
