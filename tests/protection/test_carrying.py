import math

import pytest
import torch

from scalebench.protection import caches, carrying, refusals, trees
from scalebench.protection.carrying import Written
from tests.protection.harness import fill, state

pytestmark = pytest.mark.quick


def written(name, is_early):
    """A + stands before the first part of the path that is new."""
    old, _, new = f"/work/{name}".partition("+")
    new_part = old + new.split("/")[0] if new else None
    return Written(old + new, "", (1, 1), new_part, is_early, is_a_librarys=False)


@pytest.mark.parametrize(
    ("early", "late", "is_carried"),
    [
        ("+tokens.bin", "+train.log", True),
        ("+mnist/raw/train-images", "+out/w.pt", True),
        ("+out/cache/0.arrow", "+out/w.pt", True),
        ("+out/tokenized.pt", "+out/w.pt", True),
        ("+pretrained/resnet.ckpt", "", True),
        ("+hf/models--a--b/snapshots/1/last.bin", "", True),
        ("existing.bin", "", False),
        ("+out/weights.pt", "+out/other.pt", False),
        ("+out/config.json", "", False),
        ("+model_0.pt", "+model_200.pt", False),
        ("checkpoints/+0.pt", "", False),
        ("+step-0/data.pkl", "", False),
        (".cache/+project/ckpt/0.pt", "", False),
        ("+train.log", "", False),
        ("+pretrained/step_0.pt", "+pretrained/step_4.pt", False),
        ("+catalog.json", "", True),
    ],
)
def test_what_later_launches_may_find(early, late, is_carried):
    files = [written(early, True), *([written(late, False)] if late else [])]
    assert carrying.reusable(files) == ({files[0].path} if is_carried else set())


def test_a_launchs_own_state_is_known_by_its_content(tmp_path):
    model = torch.nn.Linear(1, 1)
    torch.save(model.state_dict(), tmp_path / "weights")
    torch.save(model, tmp_path / "module")
    torch.save(torch.optim.SGD(model.parameters()).state_dict(), tmp_path / "optimizer")
    torch.save({"ids": torch.ones(4), "weights": torch.ones(4)}, tmp_path / "samples")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 2)
    store.set("address", "here")
    files = tmp_path.iterdir()
    found = {f.name for f in files if carrying.is_launch_state(f.name, str(f), f.stat(), math.inf)}
    assert found == {"weights", "module", "optimizer", "store"}


def test_the_last_error_decides_what_is_blamed():
    parts = ["/work/exp", "/work/corpus.bin"]
    output = "FileExistsError: File exists: 'exp'\nrank 1 loads corpus.bin\n"
    assert carrying.blamed(parts, output) == {"/work/exp"}
    assert carrying.blamed(parts, "AssertionError") == set(parts)


def test_a_cache_variable_that_names_the_jobs_own_folder_makes_it_no_cache(monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, "/work")
    found = caches.of_the_user("/work/project")
    assert "/work/hub" in found and "/work" not in found


@pytest.mark.parametrize(
    ("kind", "line", "has_failed", "is_found"),
    [
        ("landlock", "tee: train.log: Permission denied", False, True),
        ("landlock", "OSError: Unable to create file (name = 'a.h5')", True, True),
        ("landlock", "Could not open the display", False, False),
        ("landlock", "FileNotFoundError: [Errno 2] No such file or directory: 'x'", True, False),
        ("overlay", "OSError: [Errno 18] Invalid cross-device link: 'out'", True, True),
        ("overlay", "PermissionError: [Errno 13] Permission denied: 'theirs'", True, False),
    ],
)
def test_which_errors_may_be_the_protections(kind, line, has_failed, is_found):
    found = refusals.refused_write(kind, f"step 1\n{line}\nbye\n", has_failed)
    assert found == (line if is_found else None)


def test_nothing_is_moved_onto_or_through_a_link_that_the_job_made(tmp_path):
    users, kept = fill(tmp_path / "users", "a"), fill(tmp_path / "kept", "new")
    (kept / "latest").symlink_to(users)
    before = state(users)
    for target in ("latest", "latest/a", "latest/inner/b"):
        trees.move(kept / "new", kept / target)
    assert state(users) == before
