import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench import UsageError
from scalebench.sweep.requests import make_request
from tests.support import SHAPES, SHORT


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("resnet5O", "Did you mean resnet50?"),
        ("", "Name a model"),
        ("missing.py", "does not exist"),
        ("tiny --gpus 0,1,2,3", "--device-ids 0,1,2,3"),
        ("tiny --gpus one", "--gpus 1,4,8"),
        ("tiny --gpus -1", "from 1 to 4,096"),
        ("tiny --gpus 100000", "from 1 to 4,096"),
        ("tiny --gpus 100", "the limit is 64"),
        ("tiny -b 0", "from 1 to 1,048,576 or max"),
        ("tiny --time-budget nan", "above 0"),
        ("tiny --gpus 1,3 --global-batch-size 64", "63 or 66"),
        ("tiny -b 4 --global-batch-size 8", "exclude each other"),
        ("tiny --steps 4 --epochs 1", "exclude each other"),
        ("tiny --data nowhere", "does not exist"),
        ("tiny --data empty", "is empty"),
        ("tiny --set image_sise=3", "Did you mean image_size?"),
        ("tiny --set image_size", "KEY=VALUE"),
        ("tiny --set image_size=big", "image_size"),
        ("tiny --gpu 2", "--gpus"),
        ("tiny --device-ids 1,1", "twice"),
        ("tiny --sync-bn", "does not run on CPU"),
        ("tiny --backend nonsense", "no nonsense backend"),
        ("tiny --device gcu", "--plugin torch_gcu"),
        ("tiny --plugin torch_nothing", "cannot be imported"),
        ("tiny --nnodes 2 --node-rank 2", "Number the nodes from 0"),
        ("tiny --min-linearity 85", "0.85 or 85%"),
        ("tiny --pattern x", "Add --from-log"),
        ("gpt2 --data synthetic-jpeg", "reads no images"),
        (f"{SHAPES}:map_stile", "Did you mean map_style?"),
        (f"{SHAPES}:map_style --gpus 1,4 -b 4 --set samples=15", "global batch of 16"),
        (f"{SHAPES}:stream --gpus 1,4 -b 4 --set samples=15", "has 15 samples"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(cli, tmp_path, arguments, said):
    (tmp_path / "empty").mkdir()
    done = cli("run", "--device", "cpu", *arguments.split(), "--json")
    assert done.code == 2 and said in done.said
    assert done.json["error"]["message"]
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import torch\ndef workload(ctx:\n", "line 2: def workload(ctx:"),
        ("import not_installed\n", "line 1: import not_installed"),
        ("import torch\ndef workload(ctx):\n  torch.nn.Linear(1)\n", "line 3: torch.nn.Linear(1)"),
        ("def workload(ctx):\n  return 7\n", "returned int, not a Workload"),
        ("import argparse\nargparse.ArgumentParser().error('no')\n", "line 2: argparse"),
    ],
)
def test_a_broken_workload_file_shows_the_users_own_line(cli, tmp_path, source, said):
    (tmp_path / "mine.py").write_text(source)
    done = cli("run", "mine.py", "--gpus", "1,2", *SHORT)
    assert done.code == 2 and said in done.said and "Traceback" not in done.said


def test_out_never_writes_into_a_folder_that_holds_something_else(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for flags, said in [
        (["--out", "."], "not empty"),
        (["--out", ".", "--resume"], "not empty"),
        (["--out", "notes.txt"], "is a file"),
        (["--out", "/proc/run"], "Cannot write"),
    ]:
        done = cli("run", "tiny", *flags)
        assert done.code == 2 and said in done.said
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_underscore_spellings_and_torchruns_flags_are_accepted(cli):
    flags = ["--nproc_per_node", 2, "--batch_size", 3, "--master_port", 29500, "--node_rank", 0]
    points = cli("run", "Tiny", *flags, *SHORT, "--no_explain", "--json").json["points"]
    assert [point["global_batch"] for point in points] == [3, 6]


@pytest.mark.parametrize(
    "typed", ["1, 4, 8", "1\uff0c4\uff0c8", "8 4 1", "\uff11,4,8,", "[1,4,4,8]"]
)
def test_device_counts_are_read_as_people_type_them(typed):
    assert make_request("tiny", gpus=typed).gpus == (1, 4, 8)


def test_device_counts_that_the_shell_split_are_joined_again(cli):
    done = cli("run", "tiny", "--gpus", "1,", "2", *SHORT, "--no-explain", "--json")
    assert [point["devices"] for point in done.json["points"]] == [1, 2]


@pytest.mark.parametrize(("typed", "name"), [("ResNet50", "resnet50"), ("bert-base", "bert_base")])
def test_model_names_are_read_as_people_type_them(typed, name):
    assert make_request(typed).job.target == name


@given(st.text("0123456789,; -x\uff0c.", max_size=12))
def test_any_text_gives_counts_or_a_clear_error(text):
    try:
        counts = make_request("tiny", gpus=text).gpus
    except UsageError as error:
        assert "--gpus" in error.message
    else:
        assert counts == tuple(sorted(set(counts))) and counts[0] >= 1


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "scalebench", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Examples:" in done.stdout
    assert " torch" not in done.stderr and " numpy" not in done.stderr
