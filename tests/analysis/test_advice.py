"""Advice fits the kind of job, its settings and the machine."""

import pytest

from scalebench.analysis.advice import Advice
from scalebench.settings.declarations import FLAGS
from scalebench.settings.job import Job
from scalebench.settings.request import Request
from tests.doubles.runs import built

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
