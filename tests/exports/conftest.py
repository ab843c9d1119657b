import pytest

from scalebench.analysis.summary import summarise
from scalebench.cli import exports
from tests.doubles.saved import busy_run, save

_LEAVE_PAGE = exports.leave_page


@pytest.fixture
def cli(cli, monkeypatch):
    monkeypatch.setattr(exports, "leave_page", _LEAVE_PAGE)
    return cli


@pytest.fixture(scope="session")
def busy():
    return busy_run(sizes=(1, 4), repeats=2, steps=24)


@pytest.fixture(scope="session")
def busy_report(busy):
    return summarise(busy)


@pytest.fixture(scope="session")
def busy_folder(busy, tmp_path_factory):
    return save(busy, tmp_path_factory.mktemp("exports") / "busy")
