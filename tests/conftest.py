import compileall
import fcntl
import itertools
import json
import os
import signal
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

import scalebench
from scalebench.cli import exports
from scalebench.cli.main import main
from scalebench.settings import environment
from scalebench.sweep import doctor, preflight

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # torch's threads spin while they wait for each other, which makes a test in this process
    # tens of times slower as soon as another test takes a core.
    os.environ["OMP_NUM_THREADS"] = "1"
    # Under PYTHONDONTWRITEBYTECODE, every program that a test starts would compile it anew.
    compileall.compile_dir(scalebench.__path__[0], quiet=2)


def _is_quick(item):
    """It asks for no ranks, its file starts no programs, and no mark says otherwise."""
    starts_programs = hasattr(item.module, "subprocess") or hasattr(item.module, "Program")
    is_marked = any(map(item.get_closest_marker, ("slow", "quiet", "alone")))
    return not ("agent" in item.fixturenames or starts_programs or is_marked)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(_is_quick, items):
        item.add_marker("quick")
    # Quiet tests then run beside each other only, and lone ones keep no other test waiting.
    items.sort(key=lambda item: [bool(item.get_closest_marker(m)) for m in ("alone", "quiet")])


@pytest.fixture(autouse=True)
def turn(request, tmp_path_factory):
    """With several workers, a test marked `alone` has the machine to itself."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        yield
        return
    with (tmp_path_factory.getbasetemp().parent / "turn").open("w") as lock:
        fcntl.flock(
            lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH
        )
        yield
        # A forked child may still hold the file.
        fcntl.flock(lock, fcntl.LOCK_UN)


@pytest.fixture(scope="session")
def agent():
    """Shared, so that torch is imported once. Every launch still has fresh processes."""
    with scalebench.Agent(("torchvision",)) as shared:
        yield shared


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path_factory):
    for name in environment.recorded(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("COLUMNS", "80")
    # Or one would be made in the home folder of whoever runs the tests.
    monkeypatch.setenv("SCALEBENCH_SECRET", "only-for-the-tests")


@pytest.fixture
def sweep(agent, tmp_path):
    """A short sweep on real gloo ranks."""
    numbers = itertools.count()

    def run(target, **given):
        short = {"gpus": "1,2", "steps": 3, "warmup": 2, "repeats": 1, "device": "cpu"}
        if "epochs" in given:
            short.update(steps=None, warmup=None)
        out = tmp_path / f"run{next(numbers)}"
        return scalebench.run(target, **{**short, "out": out, "agent": agent, **given})

    return run


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def said(self):
        """Both streams, unwrapped."""
        return " ".join((self.out + self.err).split())


class _Lent:
    def __init__(self, request):
        self._request = request

    def __enter__(self):
        return self._request.getfixturevalue("agent")

    def __exit__(self, *_):
        return None


@pytest.fixture
def cli(request, monkeypatch, capsys, tmp_path):
    """The command line, in this process and on the shared agent, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    for home in (preflight, doctor):
        monkeypatch.setattr(home, "Agent", lambda *_: _Lent(request))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    # Drawing takes a second; tests/exports puts it back.
    monkeypatch.setattr(exports, "leave_page", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["scalebench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code, *capsys.readouterr())

    return call
