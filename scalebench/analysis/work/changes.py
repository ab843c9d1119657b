"""Finds the launches of a run whose work is not that of its first, so that they share no table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from scalebench.analysis.failures import verdict
from scalebench.analysis.late_failures import has_whole_real_window
from scalebench.analysis.work import files, fingerprints
from scalebench.records import same_content
from scalebench.results import Failure, Work
from scalebench.settings.plan import Trial
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData
from scalebench.text import humanize

_ACTION = "Undo the change and finish the run with --resume, or start a new run."


@dataclass(frozen=True)
class Review:
    changed: dict[Trial, Failure]
    """As interruptions: such a launch says nothing about its size, and --resume repeats it."""
    files: list[files.UsedFile]
    """Those of the other launches."""

    @property
    def digests(self) -> dict[str, str]:
        """By their short names, or by their paths where those are alike."""
        names = Counter(file.name for file in self.files)
        return {f.name if names[f.name] == 1 else f.path: f.digest for f in self.files}


def review(launches: Iterable[TrialData], request: Request) -> Review:
    finished = [
        data
        for data in launches
        if verdict(data, request) is None or has_whole_real_window(data, request)
    ]
    finished.sort(key=_when)
    inputs = files.named_inputs(finished, request)
    works = {data.trial: work for data in finished if (work := fingerprints.work_of([data]))}
    varying = {n for work in works.values() for n, each in work.extents.items() if each.deviation}
    known: dict[str, files.UsedFile] = {}
    firsts: dict[int, Work] = {}
    counts: dict[int, int] = {}
    changed = {}
    for data in finished:
        used, work = list(files.used_by(data, inputs)), works.get(data.trial)
        found = [f"{name} has changed" for name in files.saved_meanwhile(data, inputs)]
        # Its own ranks must agree with each other too.
        expected = {**{file.key: file for file in used}, **known}
        for file in used:
            if same_content(file.digest, expected[file.key].digest) is False:
                found.append(f"{file.name} has changed")
        # A trial may ask for another precision, as `tune` does.
        if work and firsts and "precision" not in dict(data.trial.variant):
            earlier = firsts.get(work.devices) or next(iter(firsts.values()))
            found += _trained_otherwise(earlier, work, varying, request)
        built = data.built
        if built and work:
            found += _counted_otherwise(counts, work.devices, built.parameters, request)
        if found:
            changed[data.trial] = _failure(data.trial, dict.fromkeys(found))
            continue
        known = expected
        if work:
            firsts.setdefault(work.devices, work)
        elif built:
            counts.setdefault(data.trial.devices, built.parameters)
    return Review(changed, list(known.values()))


def _when(data: TrialData) -> tuple[int, int, int]:
    return data.files.number if data.files else 0, data.trial.repeat, data.trial.devices


def _trained_otherwise(then: Work, now: Work, varying: set[str], request: Request) -> Iterator[str]:
    def change(subject: str, before: str | None, after: str | None) -> str:
        return f"the {subject} went from {before} to {after}"

    if fingerprints.same_parameters(then, now, request.job.kind == "script") is False:
        yield change("parameters", *map(fingerprints.parameters_in_words, (then, now)))
    if fingerprints.fixed_inputs_changed(then, now, varying):
        yield change("inputs", *map(fingerprints.inputs_in_words, (then, now)))
    if then.precision and now.precision and then.precision != now.precision:
        yield change("precision", then.precision, now.precision)
    # On several devices, a job may wrap its optimizer in one that shards it.
    if then.devices == now.devices and then.optimizer != now.optimizer:
        yield change("optimizer", then.optimizer, now.optimizer)


def _counted_otherwise(
    counts: dict[int, int], devices: int, now: int, request: Request
) -> Iterator[str]:
    """A launch with no fingerprint still counted its parameters. `counts` has those, by size."""
    then = counts.get(devices)
    # A script's count may be that of its shard, and so differ between sizes.
    if then is None and request.job.is_workload:
        then = next(iter(counts.values()), None)
    if then and then != now:
        yield f"the parameters went from {then:,} to {now:,}"


def _failure(trial: Trial, found: Iterable[str]) -> Failure:
    launch = f"launch {trial.repeat + 1} of {humanize.devices(trial.devices)}"
    message = f"The work changed, so {launch} is left out: {'; '.join(found)}."
    return Failure(rank=None, kind="interrupted", message=message, action=_ACTION)
