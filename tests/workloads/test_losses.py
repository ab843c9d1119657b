import math

import numpy as np
import pytest
import torch
from torchvision import ops

from scalebench.workloads import dbnet, detection, ppyolo_loss, yolov5_loss
from scalebench.workloads.pixels import IMAGENET_MEAN, IMAGENET_STD, normaliser
from scalebench.workloads.readers import text_maps
from scalebench.workloads.readers.box_augmentation import Objects


def objects(*boxes):
    count = len(boxes)
    return Objects(np.array(boxes, float).reshape(-1, 4), np.ones(count, int), np.ones(count))


def batched(targets):
    return {key: value[None] for key, value in targets.items()}


def logit(probability):
    return math.log(probability / (1 - probability))


def test_pixels_are_normalised_as_for_imagenet():
    images = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8)
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    torch.testing.assert_close(normaliser(images.device)(images), (images / 255 - mean) / std)


def test_overlaps_agree_with_torchvision():
    a, b = torch.rand(2, 200, 4, generator=torch.Generator().manual_seed(0)) + 0.1
    a_corners, b_corners = (ops.box_convert(boxes, "cxcywh", "xyxy") for boxes in (a, b))
    torch.testing.assert_close(detection.iou(a[:, None], b), ops.box_iou(a_corners, b_corners))
    torch.testing.assert_close(
        1 - yolov5_loss.complete_iou(a, b), ops.complete_box_iou_loss(a_corners, b_corners)
    )


def test_yolov5_matches_like_anchors_in_the_cell_and_its_two_nearest():
    # 9x9 px is within a factor of four of all three stride-8 anchors, and of no others.
    targets = yolov5_loss.assign(objects((18, 30, 9, 9)), 64)
    assert targets["used"].sum(dim=1).tolist() == [9, 0, 0]
    cells = {divmod(index // 3, 8) for index in targets["index"][0, :9].tolist()}
    assert cells == {(3, 2), (3, 1), (4, 2)}


def test_yolov5_matches_no_cell_outside_the_image_and_survives_a_crowd():
    assert yolov5_loss.assign(objects((2, 2, 9, 9)), 64)["used"].sum() == 3
    crowd = yolov5_loss.assign(objects(*[(18, 30, 9, 9)] * 100), 64)
    assert crowd["used"].sum() == yolov5_loss.SLOTS


def test_yolov5_loss_vanishes_for_a_perfect_prediction():
    maps = [torch.full((1, 3, 7, side, side), -20.0) for side in (8, 4, 2)]
    for row, column in ((3, 2), (3, 1), (4, 2)):
        for anchor, sides in enumerate(yolov5_loss.ANCHORS_PX[0]):
            centre = [logit((px / 8 - cell + 0.5) / 2) for px, cell in ((18, column), (30, row))]
            size = [logit(math.sqrt(9 / side) / 2) for side in sides]
            maps[0][0, anchor, :, row, column] = torch.tensor([*centre, *size, 20, -20, 20])
    outputs = [m.flatten(1, 2) for m in maps]
    right, wrong = (batched(yolov5_loss.assign(objects((x, 30, 9, 9)), 64)) for x in (18, 42))
    assert yolov5_loss.loss(outputs, right) < 1e-3
    assert yolov5_loss.loss(outputs, wrong) > 1


def test_ppyolo_loss_vanishes_for_a_perfect_prediction():
    maps = [torch.full((1, 3, 7, side, side), -20.0) for side in (6, 3)]
    centre = [logit((px / 16 % 1 + 0.025) / 1.05) for px in (20, 70)]
    size = [math.log(25 / 23), math.log(30 / 27)]
    maps[0][0, 1, :, 4, 1] = torch.tensor([*centre, *size, 20, -20, 20])
    outputs, loss = [m.flatten(1, 2) for m in maps], ppyolo_loss.Loss(96, torch.device("cpu"))
    right, wrong = (batched(ppyolo_loss.assign(objects((x, 70, 25, 30)), 96)) for x in (20, 60))
    assert loss(outputs, right) < 1e-3
    assert loss(outputs, wrong) > 20


def test_ppyolo_gives_an_anchor_to_one_box_only():
    targets = ppyolo_loss.assign(objects((20, 70, 25, 30), (21, 71, 25, 30), (48, 48, 80, 80)), 96)
    assert targets["weight"][:, :3].tolist() == [[0, 1, 0], [0, 0, 1]]


def test_text_is_shrunk_and_grown_by_the_published_offset():
    # 60 x 20: the offset is 1200 x 0.84 / 160 = 6.3 px.
    outline = np.array([(20, 30), (80, 30), (80, 50), (20, 50)], np.float32)
    words = [text_maps.Word(outline, True), text_maps.Word(outline + np.array([0, 50]), False)]
    text, counted, nearness, near_text = text_maps.draw(words, 128)[:, :, 50].numpy()
    assert np.flatnonzero(text).tolist() == list(range(37, 44))
    assert np.flatnonzero(near_text).tolist() == list(range(24, 57))
    assert np.flatnonzero(counted == 0).tolist() == list(range(80, 101))
    assert (nearness[30], nearness[40], nearness[10]) == (255, 0, 0)


@pytest.mark.parametrize(
    ("positive", "chosen"),
    [([1, 0, 0, 0, 0, 0], [1, 0, 1, 1, 0, 1]), ([0] * 6, [0] * 6), ([1, 1, 0, 0, 0, 0], [1] * 6)],
)
def test_dbnet_keeps_three_hard_negatives_for_each_positive(positive, chosen):
    error, positive = torch.tensor([9.0, 1, 5, 4, 2, 3]), torch.tensor(positive).float()
    assert dbnet.hard_examples(error, positive, 1 - positive).tolist() == chosen
