"""A watched run becomes the report of one size, whether or not it has ended."""

import signal
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from scalebench.analysis import wall_time
from scalebench.analysis.advice import Advice
from scalebench.analysis.attribution import WindowCosts
from scalebench.analysis.common import saved_fields
from scalebench.analysis.findings import find
from scalebench.analysis.findings.rules import Evidence
from scalebench.analysis.hangs import hang
from scalebench.analysis.points import point_of
from scalebench.analysis.timing import timing_of
from scalebench.analysis.work import files
from scalebench.analysis.work.changes import Review
from scalebench.analysis.work.fingerprints import work_of
from scalebench.records import Built, Ending, Finished, Note, Raised, RankExit, Record
from scalebench.records.watching import Alerted, Exited, Hung, Shown, Stuck, shell_code
from scalebench.results import Failure, Finding, Point, Report, Status
from scalebench.results.watching import LongStep, Watch
from scalebench.settings.plan import Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.reading import RankData, TrialData
from scalebench.store.watched_reading import Start, WatchedRun
from scalebench.text import humanize

_MOST_ALERTS = 10
_NO_STEP = (
    "watch sees the steps of a torch.optim optimizer, in Python 3.10 or later, through PYTHONPATH. "
    "See that the command trains, and that it adds to PYTHONPATH and does not replace it."
)


def summarise_watched(run: WatchedRun) -> Report:
    launch = next(iter(run.trials.values()), None)
    point = Point(devices=launch.trial.devices if launch else 0, status="ok")
    findings: list[Finding] = []
    if launch and launch.window("real").size and launch.ranks[0].first(Built):
        point, findings = _measured(run, launch)
    exited = _exit(run)
    is_over = bool(exited or (launch and all(rank.first(Finished) for rank in launch.ranks)))
    if failure := _failure(run, point, exited) if is_over else None:
        point = replace(point, status="failed", failure=failure)
    status: Status = "failed" if failure and failure.kind != "interrupted" else "ok"
    if status == "ok" and (failure or not is_over or run.measured[-1].missing):
        status = "partial"
    findings = [*_hangs(run), *findings]
    spent_s, epochs = wall_time.account(run.starts)
    longest = sorted((s for start in run.starts for s in start.longest), key=lambda s: -s[1])
    used = files.used_by(launch, files.named_inputs([launch], run.request)) if launch else ()
    return Report(
        status=status,
        scaling="weak",
        baseline=point.devices or None,
        points=(point,),
        findings=tuple(findings),
        work=work_of([launch]) if launch else None,
        files=Review({}, list(used)).digests,
        masked_digests=run.header.masked_digests,
        watch=Watch(
            state="ended" if is_over else "open",
            exit_code=shell_code(exited.code) if exited else None,
            restarts=max(0, len(run.starts) - 1),
            wall_s=sum(spent_s.values()),
            spent_s=spent_s,
            epochs=tuple(epochs),
            longest_steps=tuple(LongStep(step=n, wall_s=s) for n, s in longest[:5]),
        ),
        **saved_fields(run, list(_notes(run, findings))),
    )


def _measured(run: WatchedRun, launch: TrialData) -> tuple[Point, list[Finding]]:
    assert run.setup and run.header.machine
    timing, last = timing_of(launch, run.request), run.measured[-1]
    point = point_of([timing], run.request)
    if point.fps and point.layout and timing.is_stretched:
        # A stretch's mean takes in short batches.
        usual = [shown.seen.update for shown in launch.ranks[0].all(Shown)][-1]
        point = replace(point, global_batch=usual and usual * point.layout.data)
    costs = WindowCosts.of([launch], [], run.header.machine.cores)
    findings = find([Evidence(run, run.setup.plan, point, [point], [timing], costs)])
    # Without a reading of the whole host, the cores that one task was given say nothing.
    unfounded = "oversubscribed" if point.host.cpu_busy_cores is None else None
    ranks = tuple(rank for rank in point.ranks if rank.rank in last.members)
    return replace(point, ranks=ranks), [each for each in findings if each.id != unfounded]


def _exit(run: WatchedRun) -> Exited | None:
    """The first failure among the watchers of the latest start, once its lead's has ended."""
    watchers = [m.watcher for _, m in sorted(run.starts[-1].members.items())] if run.starts else []
    exits = [each for watcher in watchers or run.watchers for each in watcher.all(Exited)]
    if not exits or (watchers and not watchers[0].all(Exited)):
        return None
    return next((each for each in exits if each.code), exits[0])


def _failure(run: WatchedRun, point: Point, exited: Exited | None) -> Failure | None:
    own = run.starts[-1].records.items() if run.starts else ()
    errors = [(r, rank) for rank, records in own for r in records if isinstance(r, Raised)]
    code, action = exited.code if exited else 0, "Read the job's own output."
    if exited and code and exited.was_interrupted:
        return Failure(rank=None, kind="interrupted", message="The job was interrupted.", action="")
    if errors and (code or not exited):
        error, rank = min(errors, key=lambda pair: ("Connection" in pair[0].message, pair[0].at_s))
        return Failure(
            rank=rank, kind=error.kind, message=error.message, action=action, where=error.where
        )
    if code < 0:
        message = f"The command was killed by signal {-code} ({signal.strsignal(-code)})."
        return Failure(rank=None, kind="signal", message=message, action=action)
    if code:
        message = f"The command exited with {code}."
        return Failure(rank=None, kind="exception", message=message, action=action)
    if not point.is_measured:
        message = f"No training step was seen{' after the warm-up' if run.starts else ''}."
        return Failure(rank=None, kind="early-exit", message=message, action=_NO_STEP)
    return None


def _hangs(run: WatchedRun) -> list[Finding]:
    """The latest that a watcher saw."""
    seen = [(hung, start) for start in run.starts for hung in start.hangs]
    return [_hang(hung, start, run.request) for hung, start in seen[-1:]]


def _hang(hung: Hung, start: Start, request: Request) -> Finding:
    """The late rank is found as in a sweep, from what the ranks said at that step."""
    devices, ranks, exits = start.lead.process.devices, [], []
    for rank in range(devices):
        records = start.records.get(rank, [])
        said = [r for r in records if isinstance(r, Stuck) and abs(r.steps - hung.steps) <= 1]
        asked: list[Record] = [stuck.asked for stuck in said[-1:]]
        ranks.append(RankData(start.steps[0], asked, start.lead.folder))
        # A rank with no records here is no suspect.
        exits.append(RankExit(None if records else 0, stack=said[-1].stack if said else ()))
    ending = Ending(reason="stalled", ranks=tuple(exits), wall_s=0, limit_s=hung.quiet_s)
    launch = TrialData(Trial("train", devices), 0, ranks, [], ending, [])
    failure = hang(launch, ending, Advice(request))
    who = "" if failure.rank is None or devices == 1 else f" Rank {failure.rank} is the late one."
    since = "went on later" if start.went_on_after(hung) else "was left running"
    return Finding(
        id="hang",
        devices=devices,
        rank=failure.rank,
        message=f"{failure.message} That was after step {hung.steps:,}.{who}",
        action=f"The job {since}. If it is only slow there, raise --stall-timeout.",
        where=failure.where,
    )


def _notes(run: WatchedRun, findings: list[Finding]) -> Iterator[str]:
    if run.measured and (missing := run.measured[-1].missing):
        yield (
            f"{humanize.count(len(missing), 'rank')}, the first being rank {missing[0]}, left no "
            "records here, so there is no FPS. If other nodes wrote to folders of their own, copy "
            "them into this one."
        )
    if run.left_out:
        yield (
            f"{humanize.count(run.left_out, 'other job')} trained at the same time, outside this "
            "one's process group. No figure includes that: give each job its own watch."
        )
    if len(run.starts) > 1:
        yield f"The ranks were started {len(run.starts)} times. Epochs count on through restarts."
    if others := len(run.starts) - len(run.measured):
        yield (
            f"{humanize.count(others, 'start')} had another model or number of ranks. Only the "
            "wall time includes that."
        )
    for start in run.starts:
        for records in start.records.values():
            yield from (r.text for r in records if isinstance(r, Note))
    exited = _exit(run)
    if (
        exited
        and not exited.code
        and run.starts
        and len(run.starts[-1].tails) < len(run.starts[-1].members)
    ):
        yield "A rank's records end early, so its last steps count as shut-down."
    raised = {finding.id for finding in findings}
    for watcher in run.watchers:
        with suppress(OSError):
            yield f"The hooks did not load in {(watcher.folder / layout.UNHOOKED).read_text()}."
    alerts = [each for w in run.watchers for each in w.all(Alerted)]
    for alert in [each for each in alerts if each.id not in raised][-_MOST_ALERTS:]:
        yield f"At step {alert.steps:,}, {alert.id} was raised for a time. {alert.message}"
