"""Whether a log's or a table's rate was read in the wrong scope: per device, or in total."""

from collections.abc import Iterator

from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.text import humanize

_IMPLAUSIBLE = 1.3


@rule("suspect-scope", reads="logs", certain=True)
def suspect_scope(size: Evidence) -> Iterator[Seen]:
    """A scope that a person stated may be the wrong one; a format's own is known."""
    log, linearity = size.timings[0].log, size.point.linearity
    ratio = size.point.devices / size.baseline.devices
    if not log or not linearity or ratio < 2:
        return
    scope = log.source.meaning.scope
    if not (scope and log.source.scope_is_given):
        if linearity > _IMPLAUSIBLE:
            yield Seen(
                f"A linearity of {humanize.percent(linearity)} is hardly possible. The batch may "
                "be multiplied by the device count twice, as it was taken per device.",
                "If the global batch is fixed, give --global-batch-size; in a table, head its "
                "column `global batch`. Else check the device counts.",
            )
        return
    if scope == "total" and 0.5 <= linearity * ratio <= 1.1:
        verb, other, corrected = "divided", "per-device", linearity * ratio
    elif scope == "per-device" and linearity > _IMPLAUSIBLE:
        verb, other, corrected = "multiplied", "total", linearity / ratio
    else:
        return
    yield Seen(
        f"A linearity of {humanize.percent(linearity, 1)} looks {verb} by the device count twice. "
        f"The rate was taken as {scope}; as {other} it gives {humanize.percent(corrected, 1)}.",
        f"Check what the figure counts. If it is {other}, say so: --fps-is {other}, or in the "
        "table's header.",
        cost=abs(corrected - linearity),
    )
