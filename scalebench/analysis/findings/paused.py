"""A job that stood still for a while."""

from collections.abc import Iterator

from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.analysis.pauses import paused_s, steps_left_out
from scalebench.text import humanize

_HAPPENED = {
    "job": "Processes of the job were stopped",
    "scalebench": "scalebench itself was stopped or frozen",
    "machine": "The machine was suspended, or its clock was set forward,",
}


@rule("paused", reads="both", certain=True)
def paused(size: Evidence) -> Iterator[Seen]:
    earlier = [pauses for launch in size.launches for pauses in launch.earlier_pauses]
    attempts = [*earlier, *(launch.pauses for launch in size.launches)]
    pauses = [pause for by_node in attempts for on_node in by_node for pause in on_node]
    if not pauses:
        return
    what = max(pauses, key=lambda pause: pause.length_s).what
    said = [f"{_HAPPENED[what]} for {humanize.duration(sum(map(paused_s, attempts)))}."]
    if earlier:
        said.append(f"{humanize.count(len(earlier), 'launch was', 'launches were')} repeated.")
    if steps := sum(steps_left_out(launch, size.request) for launch in size.launches):
        said.append(f"{humanize.count(steps, 'measured step is', 'measured steps are')} left out.")
    yield Seen(
        " ".join([*said, "No figure includes that time."]),
        "If you did not do this, look for a scheduler that suspends jobs, or for a virtual machine "
        "that was paused or moved: real training would lose that time.",
    )
