import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench import UsageError, api
from scalebench.cli.config import read_config
from scalebench.sweep.requests import make_request

CONFIG = """\
# \u00e9t\u00e9
model: tiny
gpus: [1, 4]
batch_size: 16
no-explain: yes
compile: false
--time-budget: 60
workers:
set:
  image_size: 48
  classes: 5
"""


class Asked(Exception):
    pass


@pytest.fixture
def request_of(cli, monkeypatch):
    def stop(target, out, resume, progress, **settings):
        raise Asked(make_request(target, **settings))

    def call(*arguments):
        monkeypatch.setattr(api, "run", stop)
        with pytest.raises(Asked) as asked:
            cli("run", "--config", "job.yaml", *arguments)
        return asked.value.args[0]

    return call


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_gives_its_flags(request_of, tmp_path, encoding):
    (tmp_path / "job.yaml").write_text(CONFIG, encoding, newline="\r\n")
    options = {"image_size": "48", "classes": "5"}
    assert request_of() == make_request(
        "tiny", gpus="1,4", batch_size=16, explain=False, time_budget=60, options=options
    )


def test_the_command_line_wins(request_of, tmp_path):
    (tmp_path / "job.yaml").write_text(CONFIG)
    request = request_of("resnet18", "--global-batch-size", 8, "--explain", "--set", "classes=7")
    assert (request.job.target, request.explain) == ("resnet18", True)
    assert (request.batch_size, request.global_batch_size) == (None, 8)
    assert request.options == {"image_size": "48", "classes": "7"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("wrokers: 2", "Did you mean workers?"),
        ("steps: many", "steps: 'many' is not a valid integer"),
        ("steps: 1\nsteps: 2", "line 2: steps is given twice"),
        ("gpus: 1\n\tsteps: 2", "line 2"),
        ("- gpus", "no `flag: value` lines"),
        ("set: {a: [1]}", "nested"),
    ],
)
def test_a_bad_file_is_a_mistake(cli, tmp_path, text, said):
    (tmp_path / "job.yaml").write_text(text)
    done = cli("run", "tiny", "--config", "job.yaml")
    assert done.code == 2 and said in done.said


@given(st.binary(max_size=30) | st.text("ab:-[]{}&*! \n\t'", max_size=30).map(str.encode))
def test_any_bytes_give_values_or_a_clear_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_bytes(data)
    try:
        assert all(isinstance(value, str | list) for value in read_config(path).values())
    except UsageError as error:
        assert "any.yaml" in error.message
