import errno
import multiprocessing.synchronize
import os

import pytest

from scalebench.analysis.advice import Advice
from scalebench.analysis.remedies import for_error
from scalebench.rank.faults import describe_fault
from scalebench.settings.job import Job
from scalebench.settings.request import Request

pytestmark = pytest.mark.quick


def test_a_lock_that_finds_no_room_names_shared_memory(monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("_multiprocessing.SemLock", no_room)
    with pytest.raises(OSError) as caught:
        multiprocessing.Lock()
    # The real one is native, and leaves no frame.
    frame = caught.tb
    while frame.tb_next.tb_next:
        frame = frame.tb_next
    frame.tb_next = None
    request = Request(job=Job(kind="script", target="train.py"))
    assert "/dev/shm is full" in for_error(describe_fault(caught.value, 0.0), Advice(request))
