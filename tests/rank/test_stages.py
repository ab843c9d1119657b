"""Which stage a stack is in, on real datasets and transforms."""

import functools
import gc
import io
import signal
import sys
import threading
import time

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision import transforms
from torchvision.transforms import v2

from scalebench.rank.stages import stacks, timing
from scalebench.rank.stages.naming import Frame, collating, stage_of

seen = []


def helper(value=None):
    """Stands for wherever a sample may fall."""
    frame = sys._getframe()
    top = frame
    while top.f_code is not stage_in.__code__:
        top = top.f_back
    places = stacks.Stacks(top, bool)._places(frame)
    seen.append(tuple(Frame(each.f_code, line, stacks._owner(each)) for each, line in places))
    return value


def stage_in(call, *args, leaf=True):
    seen.clear()
    call(*args)
    return stage_of(seen[-1] if leaf else seen[-1][:-1])


class Warp:
    def __call__(self, image):
        return self._grid(image)

    def _grid(self, image):
        return sorted([image], key=lambda each: [helper(0) for _ in "1"])[0]


class Layer(torch.nn.Module):
    def forward(self, image):
        return helper(image)


class Chain:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, image):
        return functools.reduce(lambda value, step: step(value), self.steps, image)


def blur(image, radius=1):
    return helper(image)


class Scans(Dataset):
    def __init__(self, transform=None):
        self.transform = transform

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.transform(torch.ones(1, 2, 2)) if self.transform else self._load()

    def _load(self):
        return helper()


@pytest.mark.parametrize("compose", [transforms.Compose, v2.Compose, Chain, lambda steps: steps[1]])
@pytest.mark.parametrize(
    ("step", "name"),
    [
        (Warp(), "Warp"),
        (Layer(), "Layer"),
        (transforms.RandomApply([Warp()], p=1), "Warp"),
        (blur, "blur"),
        (functools.partial(blur, radius=2), "blur"),
        (v2.Lambda(blur), "blur"),
        (transforms.Lambda(lambda image: helper(image)), "lambda on line"),
    ],
)
def test_a_transform_is_named_however_it_is_wrapped(compose, step, name):
    data = Subset(ConcatDataset([Scans(compose([torch.clone, step]))]), [1])
    found, where = stage_in(data.__getitems__, [0])
    assert found.startswith(name) and where.startswith(f"{__file__}, line ")


def test_a_datasets_own_code_is_named_by_its_method():
    name, where = stage_in(Scans().__getitem__, 0, leaf=False)
    assert name == "Scans._load" and where.endswith("return helper()")


def test_what_collates_is_collating():
    assert stage_in(collating, blur, [1])[0] == "collating (blur)"


class Watched(io.BytesIO):
    def read(self, *size):
        return helper(super().read(*size))


def test_a_librarys_reading_and_decoding_are_told_apart():
    def stage_of_last_read(call):
        stage_in(call)
        # As a native read would be seen, with no frame of its own.
        return stage_of(seen[-1][:-2])[0]

    photo, array = io.BytesIO(), io.BytesIO()
    Image.new("RGB", (8, 8)).save(photo, "JPEG")
    np.save(array, np.ones(3))
    assert (
        stage_of_last_read(lambda: Image.open(Watched(photo.getvalue()))) == "opening and reading"
    )
    assert stage_of_last_read(lambda: np.load(Watched(array.getvalue()))) == "opening and reading"

    def native():
        return helper(b"").decode()

    assert stage_in(native, leaf=False)[0] == "decoding"


def test_sampling_leaves_the_process_as_it_was():
    def wait():
        time.sleep(0.1)

    usual_s = sys.getswitchinterval()
    with stacks.Stacks(sys._getframe(), lambda: True) as sampled:
        wait()
    longest = max(sampled.charged, key=lambda stack: sampled.charged[stack].waited_s)
    assert stage_of(longest)[0] == "wait"
    assert sys.getswitchinterval() == usual_s and signal.getitimer(signal.ITIMER_PROF) == (0, 0)
    before = signal.signal(signal.SIGPROF, print)
    assert not stacks.can_sample()
    signal.signal(signal.SIGPROF, before)
    assert stacks.can_sample()


def test_no_collection_starts_while_another_threads_stack_is_read():
    collects, read = [], stacks.Stacks._places

    class Watched(stacks.Stacks):
        def _places(self, frame):
            if threading.current_thread() is not threading.main_thread():
                collects.append(gc.isenabled())
            return read(self, frame)

    with Watched(sys._getframe(), lambda: True):
        while not collects:
            time.sleep(0.01)
    assert not any(collects)
    assert gc.isenabled()


def test_only_the_main_thread_reads_its_locals(monkeypatch):
    readers = set()
    monkeypatch.setattr(stacks, "_owner", lambda _: readers.add(threading.current_thread()))

    def wait():
        time.sleep(0.1)

    with stacks.Stacks(sys._getframe(), lambda: True):
        wait()
    assert readers == {threading.main_thread()}


def test_pinning_and_the_copy_are_each_waited_for(monkeypatch):
    calls = []

    class Card:
        def put(self, batch):
            calls.append("copy")

        def synchronize(self):
            calls.append("wait")

    monkeypatch.setattr(timing, "pinned", lambda batch: calls.append("pin"))
    assert list(timing._delivery_s([torch.ones(2)], Card(), pins=False)) == ["copy to the device"]
    assert "pinning" in timing._delivery_s([torch.ones(2)], Card(), pins=True)
    assert calls[-4:] == ["pin", "wait", "copy", "wait"]
