"""Files that are saved, and secrets that change, around launches of real ranks."""

import pytest

import scalebench
from scalebench import UsageError
from scalebench.launch import digests
from scalebench.launch.nodes.place import find_place
from scalebench.records import Hardware
from scalebench.sweep import nodes
from scalebench.sweep.requests import make_request
from scalebench.sweep.session import Session, header_for
from tests.support import PLANTED

WORKLOAD = """
import torch, scalebench
from pathlib import Path
from settings_next_door import WIDTH

def workload(ctx):
    if "notes" in ctx.options:
        Path(ctx.options["notes"]).write_text(f"on {ctx.world_size} devices")
        Path(__file__).with_name("generated.py").write_text(f"DEVICES = {ctx.world_size}")
        import generated
    data = torch.utils.data.TensorDataset(torch.ones(256, WIDTH))
    return scalebench.Workload(torch.nn.Linear(WIDTH, 1), data, lambda m, b: m(b[0]).mean())
"""
SCRIPT = """
import sys, torch
side = int(open(sys.argv[1].partition("=")[2]).read().split()[-1])
model = torch.nn.Conv2d(1, 1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.ones(400, 1, side, side), 4):
    model(batch).mean().backward()
    optimizer.step()
"""


def test_a_module_saved_during_a_sweep_stops_it_until_that_is_undone(sweep, tmp_path, monkeypatch):
    file, neighbour = tmp_path / "mine.py", tmp_path / "settings_next_door.py"
    file.write_text(WORKLOAD)
    neighbour.write_text("WIDTH = 4\n")
    (tmp_path / "notes.txt").write_text("from last week")
    options = {"notes": tmp_path / "notes.txt", "api_key": "hunter2", "num_token": 1024}
    settings = {"repeats": 2, "workers": 0, "explain": False, "out": tmp_path / "run"}

    def save_first(session, trial, *more):
        if trial.devices == 2:
            neighbour.write_text("WIDTH = 4  # saved\n")
        return launch(session, trial, *more)

    launch = Session.launch
    with monkeypatch.context() as patched:
        patched.setattr(Session, "launch", save_first)
        stopped = sweep(file, options=options, **settings)
    assert (stopped.status, [point.launches for point in stopped.points]) == ("partial", [1, 0])
    assert "2 devices is left out: settings_next_door.py has changed." in " ".join(stopped.notes)
    assert len(list(tmp_path.glob("run/trials/n*"))) == 2
    with pytest.raises(UsageError, match=r"settings_next_door\.py has changed"):
        sweep(file, resume=True, options=options, **settings)
    neighbour.write_text("WIDTH = 4\n")
    with pytest.raises(UsageError, match="masked value in --set api_key has changed"):
        sweep(file, resume=True, options=options | {"api_key": "hunter3"}, **settings)
    with pytest.raises(UsageError, match=r"num_token=1024 and is now .* num_token=128"):
        sweep(file, resume=True, options=options | {"num_token": 128}, **settings)
    whole = sweep(file, resume=True, options=options, **settings)
    assert (whole.status, [point.launches for point in whole.points]) == ("ok", [2, 2])
    assert set(whole.files) == {"mine.py", "settings_next_door.py"}


def test_a_scripts_config_is_known_by_what_ran(sweep, tmp_path, monkeypatch):
    def run(folder, side):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        (tmp_path / folder / "t.py").write_text(SCRIPT)
        (tmp_path / folder / "base.yaml").write_text(f"image_size: {side}\n")
        return sweep(["t.py", "--config=base.yaml"], gpus=1).folder

    first, elsewhere, smaller = run("a", 24), run("b", 24), run("c", 8)
    assert scalebench.compare(first, elsewhere).like_work is True
    comparison = scalebench.compare(first, smaller)
    assert comparison.like_work is False
    assert [each.name for each in comparison.differences] == ["inputs", "the hash of base.yaml"]


@pytest.mark.quick
@pytest.mark.parametrize("content", ["hunter2\n", "lr: 0.1\npassword: hunter2\n"])
def test_the_digest_of_a_secret_takes_the_key(tmp_path, monkeypatch, content):
    def taken(key):
        monkeypatch.setenv("SCALEBENCH_SECRET", key)
        request = make_request(["echo", str(file), "--password", "hunter2"], from_log=True)
        return digests.named_files(request)[str(file)].digest, digests.of_masked_values(request)

    file = tmp_path / "settings"
    file.write_text(content)
    first, again, other = taken("one key"), taken("one key"), taken("another key")
    assert first == again and first[0][-32:] != other[0][-32:]
    assert first[1]["the command"][-32:] != other[1]["the command"][-32:]


@pytest.mark.quick
def test_nodes_see_that_their_masked_values_differ():
    def terms(password):
        request = make_request(PLANTED, options={"password": password})
        hardware = Hardware("cpu", "gloo", (), True, {})
        place = find_place(2, 1, "127.0.0.1", 29500)
        return nodes._hello(header_for("run", request), request, hardware, place).terms

    assert terms("hunter2") == terms("hunter2") != terms("hunter3")
    assert "hunter" not in str(terms("hunter2"))
