import math
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from scalebench.workloads import catalog, optimizers
from tests.workloads.harness import (
    build,
    build_without_weights,
    context,
    first_batch,
    save_image,
    train,
    without_gradient,
)

EXAMPLES = Path(__file__).parents[2] / "models"
SMALL_TEXT = {"layers": 1, "vocab_size": 200, "seq_len": 16}
# Settings, steps, and a factor on the learning rate, which stands in for the warm-up.
LESSONS = {
    "tiny": ({}, 100, 1),
    "resnet50": ({"classes": 10}, 8, 0.003),
    "bert_base": (SMALL_TEXT, 6, 1),
    "gpt2": (SMALL_TEXT, 6, 0.5),
    "yolov5n": ({"image_size": 64}, 36, 1),
    "yolov5s": ({"image_size": 64}, 44, 0.5),
    "ppyolo_r18vd": ({"image_size": 96}, 10, 0.1),
    "dbnet": ({"image_size": 64}, 10, 1),
    "deeplabv3_resnet50": ({"image_size": 32}, 9, 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_each_model_learns_a_small_batch(name):
    settings, steps, rate_factor = LESSONS[name]
    workload = build(name, **settings)
    losses = train(workload, first_batch(workload), steps, rate_factor)
    assert losses[-1] < 0.7 * losses[0]
    assert without_gradient(workload.model) == []


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_synthetic_samples_depend_on_seed_and_index_alone(name):
    def data(**settings):
        return build_without_weights(name, world_size=2, **settings).data

    def same(a, b):
        return all(map(np.array_equal, tree_leaves(a), tree_leaves(b)))

    first, other_rank = data(), pickle.loads(pickle.dumps(data(rank=1)))
    assert len(first) == 32 * 2 * 2
    assert same(first[5], other_rank[5])
    assert not same(first[5], first[6])
    assert not same(first[5], data(seed=1)[5])
    if catalog.lookup(name).jpeg_layout:
        assert first[0][0].dtype == torch.uint8


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", sorted(set(catalog.BUILTINS) - {"resnet50", "yolov5s"}))
def test_losses_keep_their_value_on_16_bit_outputs(name, dtype):
    workload = build(name, **LESSONS[name][0])
    batch, outputs = first_batch(workload), []

    def remember(*inputs):
        outputs.append(workload.model(*inputs))
        return outputs[0]

    with torch.no_grad():
        exact = workload.loss(remember, batch)
        with torch.autocast("cpu", dtype):
            rounded = workload.loss(lambda *_: tree_map(lambda t: t.to(dtype), outputs[0]), batch)
    assert rounded.dtype == torch.float32
    assert rounded.item() == pytest.approx(exact.item(), rel=0.02)


@pytest.mark.parametrize("name", ["bert_base", "gpt2"])
def test_text_models_count_the_positions_they_compute(name):
    workload = build_without_weights(name, seq_len=24)
    assert workload.count(first_batch(workload, 3)) == 72


def test_fused_sgd_matches_plain_sgd_after_a_skipped_first_step():
    fused, plain = (torch.nn.Parameter(torch.ones(64)) for _ in range(2))
    ours = optimizers.sgd(0.1, weight_decay=0.0)([fused])
    theirs = torch.optim.SGD([plain], lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu")
    for slope in (math.inf, 1.0, 2.0):
        for parameter, optimizer in ((fused, ours), (plain, theirs)):
            optimizer.zero_grad()
            scaler.scale(parameter.sum() * slope).backward()
            scaler.step(optimizer)
        scaler.update()
    assert ours.defaults["fused"]
    torch.testing.assert_close(fused, plain)


def test_warm_up_climbs_to_the_rate_and_stays():
    optimizer = optimizers.adamw(0.4, weight_decay=0.0)(torch.nn.Linear(1, 1).parameters())
    schedule, rates = optimizers.warm_up(4)(optimizer), []
    for _ in range(5):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    assert rates == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.4])


def example(name, options, data=None):
    torch.manual_seed(0)
    return runpy.run_path(str(EXAMPLES / name))["workload"](context(options, data=data))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("own_model.py", {}), ("hugging_face.py", {}), ("timm_model.py", {"image_size": 64})],
)
def test_the_example_files_learn(name, options):
    workload = example(name, options)
    losses = train(workload, first_batch(workload), 8)
    assert losses[-1] < 0.9 * losses[0]
    assert without_gradient(workload.model) == []


def test_the_example_files_read_real_data(tmp_path):
    np.save(tmp_path / "table.npy", np.arange(12.0).reshape(3, 4))
    inputs, wanted = example("own_model.py", {}, tmp_path / "table.npy").data[1]
    assert (inputs.tolist(), wanted.tolist()) == ([4, 5, 6], [7])
    save_image(tmp_path / "cat" / "1.jpg")
    image, label = example("timm_model.py", {"image_size": 32}, tmp_path).data[0]
    assert (image.shape, image.dtype, label) == ((3, 32, 32), torch.uint8, 0)
