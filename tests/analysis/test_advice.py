"""Advice fits the kind of job, its settings and the machine."""

import dataclasses
import itertools
import re

import pytest

from scalebench.analysis.advice import Advice
from scalebench.analysis.failures import verdict
from scalebench.records import Ending, Raised, RankExit, Stage, Staged
from scalebench.settings.declarations import FLAGS, flag
from scalebench.settings.job import Job
from scalebench.settings.request import Request
from tests.analysis.test_findings import host
from tests.doubles.runs import built, ladder, launch, report_of
from tests.support import ROOT, finding

MODEL, FILE = Job("built-in", "tiny"), Job("file", "mine.py")
SCRIPT = Job("script", "train.py", ("train.py",))
BATCHED = Job("script", "train.py", ("train.py", "{batch}"))
COMMAND = Job("command", "train", ("train",))
READY = built(loader={"kind": "ready", "where": "a: b.py, line 7: loader = DataLoader(data)"})


@pytest.mark.parametrize(
    ("job", "seen", "name", "value", "words"),
    [
        (MODEL, built(), "workers", 4, "use --workers 4"),
        (MODEL, built(), "broadcast_buffers", False, "add --no-broadcast-buffers"),
        (MODEL, built(), "find_unused_parameters", False, "drop --find-unused-parameters"),
        (FILE, READY, "workers", 4, "write `DataLoader(..., num_workers=4)` at a: b.py, line 7"),
        (FILE, READY, "compile", True, "add --compile"),
        (SCRIPT, None, "batch_size", 16, "write `DataLoader(..., batch_size=16)`"),
        (BATCHED, READY, "batch_size", 16, "use --batch-size 16"),
        (SCRIPT, READY, "compile", False, "remove `model = torch.compile(model)`"),
        (SCRIPT, READY, "threads", 2, "use `torch.set_num_threads(2)`"),
        (SCRIPT, READY, "precision", "fp32", "set the precision to fp32"),
        (COMMAND, None, "workers", 4, "set the number of reader workers to 4"),
        (COMMAND, None, "compile", True, "turn on graph compilation"),
    ],
)
def test_a_change_is_worded_for_the_job(job, seen, name, value, words):
    assert Advice(Request(job=job), seen).change(name, value) == words


def test_a_setting_with_a_line_of_pytorch_has_plain_words_too():
    assert not [name for name, each in FLAGS.items() if each.in_torch and not each.noun]


def staged(cpu_share, at_start=False, **seconds):
    stages = tuple(Stage(name, 100 * s, f"mine.py, line 3: {name}") for name, s in seconds.items())
    total_s = 100 * sum(seconds.values())
    times = {"cpu_s": cpu_share * total_s, "unhindered_s": total_s, "wall_s": total_s}
    return Staged(at_start=at_start, samples=100, stages=stages, **times)


def troubles(seen):
    """Pairs of launches that between them raise the findings about speed."""
    more = {"built": seen, "steps": 60}
    one = launch(1, ladder(0.1), **more)
    late = {"real": lambda rank, step: 0.1 + 0.1 * (step > 25)}
    restarts = {
        "real": lambda rank, step: {"forward": 0.1, "data": step % 20 == 0, "epoch": 1 + step // 20}
    }
    stalls = {"real": lambda rank, step: {"forward": 0.1, "other": step % 10 == 7}}
    uneven = {**ladder(0.2), "free": lambda rank, step: 0.1 + 0.1 * rank}
    for windows in (ladder(0.9, 0.4, 0.2, 0.2), late, restarts, stalls, uneven):
        for telemetry in ((), host(busy=2), host(busy=2, threads=40, cores=2)):
            yield one, launch(2, windows, telemetry=telemetry, **more)
    small = {**more, "batch": 4}
    yield (
        one,
        launch(2, ladder(0.1), **small),
        launch(1, {"cached": 0.1}, task="reference", **small),
    )


def failures(seen):
    said = ["Expected to have finished reduction", "Bus error", "Too many open files"]
    said.append("DataLoader worker (pid 1) is killed")
    errors = [("exception", message) for message in said] + [("out-of-memory", "")]
    for (kind, message), batch in itertools.product(errors, (1, 8)):
        error = Raised(kind=kind, message=message, remedy="", where=None, at_s=0)
        yield launch(2, ladder(0.1), batch=batch, built=seen, records=[error])
    stuck = RankExit(None, stack=('File "/torch/utils/data/dataloader.py", line 1',))
    for reason, exit_ in (("failed", RankExit(-9)), ("failed", RankExit(-7)), ("stalled", stuck)):
        ending = Ending(reason=reason, ranks=(exit_, exit_), wall_s=1)
        yield dataclasses.replace(launch(2, ladder(0.1), built=seen), ending=ending)


def actions(job, seen, **request):
    """By the finding's id, on two cores."""
    for launches in troubles(seen):
        fixed = {"global_batch_size": 8} if len(launches) == 3 else {}
        report = report_of(*launches, job=job, cores=2, **request, **fixed)
        yield from ((found.id, found.action) for found in report.findings)
    for data, fixed in itertools.product(failures(seen), (None, 16)):
        asked = Request(job=job, global_batch_size=fixed, **request)
        yield "failure", verdict(data, asked).action


def own_loader(**changes):
    return built(2, buffer_bytes=9, loader={"kind": "ready", "persistent": False}, **changes)


def flags_in(action):
    return {name for name in FLAGS if re.search(rf"{flag(name)}\b|--no-{flag(name)[2:]}", action)}


@pytest.mark.parametrize("job", [FILE, SCRIPT, BATCHED])
def test_no_job_gets_a_flag_that_does_not_change_it_or_advice_for_cards_that_it_lacks(job):
    found = list(actions(job, own_loader()))
    kinds = "reader-bound communication-bound contention straggler small-batch oversubscribed"
    kinds += " slowdown epoch-restart periodic-stall"
    assert set(kinds.split()) <= {id for id, _ in found}
    advice = Advice(Request(job=job), own_loader())
    for _, action in found:
        changes = {name for name in flags_in(action) if FLAGS[name].noun}
        assert all(map(advice.takes_flag, changes)), action
        assert not re.search(r"(?i)\bcards?\b|\bgpu\b|the device|nvidia|nccl|pin_mem", action)
        assert job.is_workload or "--batch-size max" not in action


def test_no_advice_is_written_with_a_flag_for_the_job_outside_the_wording():
    """This holds the rules that `troubles` does not raise."""
    only_ours = {name for name, each in FLAGS.items() if each.noun} - {
        "batch_size",
        "global_batch_size",
    }
    # These say what was measured, or are worded for a workload.
    allowed = {"counts.py": {"grad_accum"}, "communication.py": {"sync_bn"}}
    for path in (ROOT / "scalebench" / "analysis" / "findings").glob("*.py"):
        assert flags_in(path.read_text()) & only_ours <= allowed.get(path.name, set()), path.name


def test_a_setting_that_the_job_has_is_not_advised():
    has = {"broadcast_buffers": False, "find_unused_parameters": True, "compile": True}
    lacks = {name: not value for name, value in has.items()}
    lines = ("broadcast_buffers=False", "find_unused_parameters=True", "torch.compile(model)")

    def advised(settings):
        text = " ".join(action for _, action in actions(SCRIPT, own_loader(seen_settings=settings)))
        return [line in text for line in lines]

    assert not any(advised(has)) and all(advised(lacks))
    tuned = {"precision": "bf16", "strategy": "fsdp"}
    text = " ".join(action for _, action in actions(MODEL, built(0), compile=True, **tuned))
    assert not re.search("--precision|--strategy fsdp|--compile|or lower --workers", text)


@pytest.mark.parametrize("cores", [1, 2, 3, 8, 32])
@pytest.mark.parametrize("now", [0, 1, 2, 4])
@pytest.mark.parametrize("cpu_share", [None, 0.9, 0.02])
def test_a_reader_gets_more_workers_than_cores_only_if_it_waits(cores, now, cpu_share):
    records = [staged(cpu_share, Warp=0.4)] if cpu_share else []
    starved = launch(2, ladder(1.0, 0.1), built=built(now), records=records)
    action = finding(report_of(starved, cores=cores), "reader-bound").action
    advised = int((re.findall(r"--workers (\d+)", action) or [0])[0])
    if cpu_share == 0.02:
        assert advised >= 12
    else:
        assert 2 * advised <= max(2, cores) and (advised > now or "will not help" in action)
