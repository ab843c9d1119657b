import pytest

from scalebench.errors import UsageError
from scalebench.protection import choice


@pytest.fixture(scope="session")
def why_not(tmp_path_factory):
    """For each kind of protection, why this machine does not give it; or None."""
    reasons = {}
    for kind in ("overlay", "landlock"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(choice.VARIABLE, kind)
            try:
                choice.choose([], [tmp_path_factory.mktemp("store")])
                reasons[kind] = None
            except UsageError as error:
                reasons[kind] = error.message
    return reasons


@pytest.fixture(params=["overlay", "landlock"])
def kind(request, why_not, monkeypatch):
    if reason := why_not[request.param]:
        pytest.skip(reason)
    monkeypatch.setenv(choice.VARIABLE, request.param)
    return request.param


@pytest.fixture
def work(tmp_path):
    """With the characters that separate mount options and the mount table's fields."""
    (folder := tmp_path / "my work, 1:2").mkdir()
    return folder
