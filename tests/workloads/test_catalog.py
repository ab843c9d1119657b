import subprocess
import sys

import pytest
import torch

from scalebench.errors import UsageError
from scalebench.workloads import catalog, classifiers, listing
from scalebench.workloads.classifier_defaults import DEFAULTS
from tests.workloads.harness import build, build_without_weights, first_batch, without_gradient


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("ResNet50", "resnet50"),
        (" ResNet-50 ", "resnet50"),
        ("resnet_18", "resnet18"),
        ("bert-base", "bert_base"),
        ("GPT-2", "gpt2"),
        ("mobilenet-v2", "mobilenet_v2"),
        ("MobileNetV2", "mobilenet_v2"),
        ("YOLOv5n", "yolov5n"),
        ("PP-YOLO-r18vd", "ppyolo_r18vd"),
        ("ViT-B/16", "vit_b_16"),
        ("RegNetY-1.6GF", "regnet_y_1_6gf"),
        ("RegNetY-16GF", "regnet_y_16gf"),
    ],
)
def test_names_are_found_as_people_type_them(typed, name):
    assert catalog.lookup(typed).name == name


def test_no_two_names_share_a_spelling():
    names = [*catalog.BUILTINS, *classifiers.names()]
    assert [catalog.lookup(name).name for name in names] == names


@pytest.mark.parametrize(("typo", "meant"), [("resnet5o", "resnet50"), ("bert_bse", "bert_base")])
def test_an_unknown_name_gets_the_nearest_of_all(typo, meant):
    with pytest.raises(UsageError, match=f"Did you mean {meant}.*scalebench models"):
        build(typo)


def test_the_catalog_and_the_jpeg_cache_load_without_torch():
    code = "import sys, scalebench.workloads.catalog, scalebench.workloads.synthetic_jpeg;"
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_tiny_on_synthetic_data_loads_no_torchvision():
    code = """
import sys, torch
from scalebench import Context
from scalebench.workloads import catalog, tiny
options = catalog.lookup("tiny").options
tiny.build("tiny", Context(torch.device("cpu"), 0, 1, 2, 0, 0, options=options)).data[0]
print("torchvision" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_listing_has_every_model_with_its_published_size():
    listed = listing.list_models()
    sizes = {entry.name: parameters for entry, parameters in listed}
    assert len(sizes) == len(listed)
    assert set(sizes) == {*catalog.BUILTINS, *classifiers.names()}
    assert set(DEFAULTS) <= set(sizes)
    assert sizes["bert_base"] == 108_893_186
    assert sizes["gpt2"] == 124_439_808
    assert sizes["yolov5n"] == 1_872_157
    assert sizes["yolov5s"] == 7_235_389
    assert sizes["resnet50"] == 25_557_032
    assert sizes["deeplabv3_resnet50"] == 42_004_074
    for name in ("googlenet", "inception_v3", "vit_b_16", "vit_l_16", "vit_h_14"):
        model = build_without_weights(name, **catalog.lookup(name).options).model
        assert sizes[name] == sum(p.numel() for p in model.parameters())
    for entry, _ in listed:
        assert set(entry.cpu_options) <= set(entry.options)
        assert "{" not in entry.input.format(**entry.options)


@pytest.mark.parametrize("name", ["googlenet", "inception_v3", "vit_b_32", "squeezenet1_1"])
def test_awkward_classifiers_train_every_parameter_at_cpu_defaults(name, monkeypatch):
    # Drawing truncated normal weights is most of the time that these take to build.
    monkeypatch.setattr(torch.nn.init, "trunc_normal_", lambda tensor, **_: tensor)
    workload = build(name, classes=10)
    workload.loss(workload.model, first_batch(workload)).backward()
    assert without_gradient(workload.model) == []


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tiny", {"image_size": "big"}, "image_size=big.*whole number"),
        ("tiny", {"classes": 0}, "at least 2"),
        ("vit_b_16", {"image_size": 100}, "multiple of 16"),
        ("maxvit_t", {"image_size": 64}, "multiple of 224"),
        ("alexnet", {"image_size": 32}, "at 32 px.*image_size=224"),
        ("resnet18", {"image_size": 32, "batch_size": 1}, "batch of 2 or more"),
        ("yolov5n", {"image_size": 100}, "multiple of 32"),
        ("bert_base", {"seq_len": 513}, "from 8 to 512"),
        ("bert_base", {"vocab": "vocab.txt"}, "Add --data"),
        ("bert_base", {"vocab": "~vocab.txt"}, "Add --data"),
        ("gpt2", {"token_dtype": "float"}, "uint16 or uint32"),
        ("deeplabv3_resnet50", {"batch_size": 1}, "batch of 2 or more"),
    ],
)
def test_unsuitable_settings_are_refused_with_a_remedy(name, settings, message):
    with pytest.raises(UsageError, match=message):
        build_without_weights(name, **settings)


def test_checking_an_unusual_size_leaves_the_model_untouched():
    model = build("resnet18", image_size=40).model
    assert not any(tensor.is_meta for tensor in model.state_dict().values())
    assert model.bn1.num_batches_tracked == 0
