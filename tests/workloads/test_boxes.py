import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from scalebench.errors import UsageError
from scalebench.workloads.readers import box_augmentation, icdar, yolo_folders
from scalebench.workloads.readers.box_dataset import read_annotations
from tests.workloads.harness import (
    build,
    first_batch,
    save_image,
    save_text,
    without_gradient,
)

BOX = "2 0.5 0.5 0.5 0.25\n"
CORNERS = [0.25, 0.375, 0.75, 0.625]
QUAD = [[1, 2], [30, 2], [30, 20], [1, 20]]
FUZZ = st.text('0123456789 .,;-e#"\n\tnaif٣', max_size=40) | st.text(max_size=20)


def coco(file_name="a.jpg", **changes):
    box = {
        "image_id": 9,
        "category_id": 90,
        "bbox": [12, 15, 24, 10],
        "area": float("nan"),
        "iscrowd": 0.0,
    }
    return {
        "images": [{"id": 9, "file_name": file_name, "width": 48, "height": 40}],
        "annotations": [box | changes, box | {"iscrowd": 1}, box | {"bbox": [3, 3, 0, 5]}],
        "categories": [{"id": 1}, {"id": 17}, {"id": 90}],
    }


def assert_one_box(annotations):
    _, corners, labels = annotations[0]
    assert (len(annotations), annotations.classes) == (1, 3)
    assert (corners.tolist(), labels.tolist()) == ([CORNERS], [2])


@pytest.mark.parametrize(
    ("image", "label", "given_path"),
    [
        ("images/a.JPG", "labels/a.TXT", ""),
        ("images/train2017/a.b.jpg", "labels/train2017/a.b.txt", ""),
        ("images/train/a.jpg", "labels/train/a.txt", "images/train"),
        ("images/val/a.jpg", "labels/val/a.txt", "images/val"),
        ("train/images/a.png", "train/labels/a.txt", ""),
        ("obj/a.jpg", "obj/a.txt", ""),
    ],
)
def test_yolo_layouts(tmp_path, image, label, given_path):
    save_image(tmp_path / image)
    save_text(tmp_path / label, BOX)
    save_text((tmp_path / label).with_name("classes.txt"), "cat\ndog\n")
    assert_one_box(read_annotations(tmp_path / given_path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "\r\n2.0\t0.5  0.5 5e-1 .25 \r\n\r\n",
        "2,0.5,0.5,0.5,0.25",
        "2, 0.5, 0.5, 0.5, 0.25",
        "2 0,5 0,5 0,5 0,25\r",
        "2 0.25 0.375 0.75 0.4 0.5 0.625",
    ],
)
def test_yolo_lines_as_tools_write_them(tmp_path, text, encoding):
    assert yolo_folders.parse(save_text(tmp_path / "a.txt", text, encoding)) == [(2, *CORNERS)]


@pytest.mark.parametrize(
    "line",
    ["cat .5 .5 .2 .2", "0 120 80 30 30", "0 .5 .5 .2", "-1 .5 .5 .2 .2", "0 nan .5 .2 .2", "#"],
)
def test_a_malformed_yolo_line_is_named(tmp_path, line):
    with pytest.raises(UsageError, match=r"a\.txt, line 3"):
        yolo_folders.parse(save_text(tmp_path / "a.txt", f"{BOX}\n{line}"))


@pytest.mark.parametrize(
    ("document", "image", "file_name"),
    [
        ("annotations/instances_train2017.json", "train2017/a.jpg", "a.jpg"),
        ("train/_annotations.coco.json", "train/a.jpg", "a.jpg"),
        ("result.JSON", "images/a.jpg", "images\\a.jpg"),
        ("labels.json", "data/a.jpg", "D:\\export\\a.jpg"),
    ],
)
def test_coco_layouts(tmp_path, document, image, file_name):
    save_image(tmp_path / image)
    save_text(tmp_path / document, json.dumps(coco(file_name, image_id="9")), "utf-8-sig")
    if document.startswith("annotations"):
        for other in ("instances_val2017", "captions_train2017"):
            save_text(tmp_path / f"annotations/{other}.json", "{}")
    assert_one_box(read_annotations(tmp_path))
    assert_one_box(read_annotations(tmp_path / document))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"images": [\n', "line 3"),
        ("[]", "not a COCO detection file"),
        (json.dumps(coco(bbox=[1, 2, 3])), r"annotations\[0\].bbox"),
        (json.dumps(coco(image_id=4)), r"annotations\[0\]: image_id 4"),
        (json.dumps(coco(category_id=4)), r"annotations\[0\]: category_id 4"),
        (json.dumps(coco("b.jpg")), r"b\.jpg"),
    ],
)
def test_a_malformed_coco_file_is_explained(tmp_path, text, message):
    save_image(tmp_path / "a.jpg")
    with pytest.raises(UsageError, match=rf"boxes\.json.*{message}"):
        read_annotations(save_text(tmp_path / "boxes.json", text))


def test_a_partial_copy_of_coco_is_refused_before_training(tmp_path):
    save_image(tmp_path / "a.jpg")
    document = coco()
    document["images"].append({"id": 10, "file_name": "b.jpg", "width": 1, "height": 1})
    with pytest.raises(UsageError, match=r"1 of the 2 images.*b\.jpg"):
        read_annotations(save_text(tmp_path / "boxes.json", json.dumps(document)))


@pytest.mark.parametrize("name", ["yolov5n", "ppyolo_r18vd", "dbnet"])
def test_empty_label_files_still_give_every_parameter_a_gradient(tmp_path, name):
    for stem, mode in (("a", "L"), ("b", "CMYK")):
        save_image(tmp_path / f"images/{stem}.jpg", mode)
        save_text(tmp_path / f"labels/{stem}.txt", "")
    workload = build(name, data=tmp_path, image_size=96)
    workload.loss(workload.model, first_batch(workload)).backward()
    assert without_gradient(workload.model) == []


def white_patch(path):
    picture = Image.new("RGB", (160, 100))
    picture.paste((255, 255, 255), (16, 10, 80, 50))
    picture.save(path)


@pytest.mark.parametrize("augment", [box_augmentation.mosaic, box_augmentation.mixup])
def test_boxes_stay_on_their_objects(tmp_path, monkeypatch, augment):
    monkeypatch.setattr(box_augmentation.images, "recolour", lambda image, **_: image)
    white_patch(tmp_path / "a.png")
    save_text(tmp_path / "a.txt", "0 0.3 0.3 0.4 0.4")
    annotations, checked = read_annotations(tmp_path), 0
    random.seed(0)
    for _ in range(30):
        image, objects = augment(annotations, 0, 128)
        for x, y, width, height in objects.boxes:
            inner = (x - width / 2 + 1, y - height / 2 + 1, x + width / 2 - 1, y + height / 2 - 1)
            assert np.asarray(image.crop(inner)).min(initial=255) > 180
            checked += 1
    assert checked > 30


def test_text_maps_stay_on_their_words(tmp_path):
    white_patch(tmp_path / "a.png")
    save_text(tmp_path / "gt_a.txt", "16,10,80,10,80,50,16,50,word")
    data = icdar.TextImages(tmp_path, 128)
    for _ in range(20):
        image, maps = data[0]
        assert image[0][maps[0] > 0].min() > 250


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("line", "legible"),
    [
        ("1,2,30,2,30,20,1,20,Café, Bar\r\n", True),
        ("1,2,30,2,30,20,1,20,1,000", True),
        ("1, 2, 30, 2, 30, 20, 1, 20", True),
        ("1,2,30,2,30,20,1,20,Latin,###", False),
        ('1 2 30 20 "2013"', True),
        ('"1","2","30","2","30","20","1","20","###"\n,,,,,,,,', False),
        ("1,0;2,0;30,0;2,0;30,0;20,0;1,0;20,0;text", True),
    ],
)
def test_icdar_lines_as_the_competitions_write_them(tmp_path, line, legible, encoding):
    [word] = icdar.parse(save_text(tmp_path / "a.txt", line, encoding))
    assert (word.outline.tolist(), word.legible) == (QUAD, legible)


@pytest.mark.parametrize(
    "line", ["1,2,30,2,30,20,text", "1,2,30,2", BOX, "#REF!,2,30,2,30,20,1,20,a"]
)
def test_a_malformed_icdar_line_is_named(tmp_path, line):
    save_image(tmp_path / "a.jpg")
    save_text(tmp_path / "a.txt", f"\n{line}")
    with pytest.raises(UsageError, match=r"a\.txt, line 2"):
        icdar.TextImages(tmp_path, 64)


def test_icdar_pairs_the_training_split_and_refuses_a_tie(tmp_path):
    for split in ("train", "test"):
        save_image(tmp_path / f"{split}_images/img_1.JPG")
        save_text(tmp_path / f"{split}_gts/img_1.jpg.txt", "0,0,5,0,9,0,9,9,5,9,0,9,7")
    data = icdar.TextImages(tmp_path, 64)
    assert (len(data), icdar.parse(data.labels[0])[0].outline.shape) == (1, (6, 2))
    assert "train_images" in data.paths[0]
    save_image(tmp_path / "train_more/img_1.jpg")
    with pytest.raises(UsageError, match="same name"):
        icdar.TextImages(tmp_path, 64)


@given(st.lists(st.tuples(st.integers(0, 79), *[st.floats(0, 1)] * 4), max_size=5))
def test_yolo_boxes_survive_a_round_trip(tmp_path_factory, boxes):
    text = "\n".join(" ".join(map(repr, box)) for box in boxes)
    rows = yolo_folders.parse(save_text(tmp_path_factory.getbasetemp() / "trip.txt", text))
    back = [(c, (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0) for c, x0, y0, x1, y1 in rows]
    np.testing.assert_allclose(back, boxes, atol=1e-9)


@given(st.lists(st.integers(-50, 5000), min_size=8, max_size=8), FUZZ)
def test_no_transcription_moves_an_icdar_box(tmp_path_factory, numbers, text):
    line = ",".join([*map(str, numbers), "x" + " ".join(text.split())])
    [word] = icdar.parse(save_text(tmp_path_factory.getbasetemp() / "trip.txt", line))
    assert word.outline.flatten().tolist() == numbers


@given(FUZZ, st.sampled_from([yolo_folders.parse, icdar.parse]))
def test_any_text_is_read_or_refused_by_line(tmp_path_factory, text, parse):
    try:
        rows = parse(save_text(tmp_path_factory.getbasetemp() / "any.txt", text))
    except UsageError as error:
        assert "any.txt, line" in error.message
    else:
        assert all(np.isfinite(row[0]).all() for row in rows)


def test_json_nested_without_end_is_refused(tmp_path):
    path = save_text(tmp_path / "instances.json", '{"info": ' + "[" * 100_000)
    with pytest.raises(UsageError, match="nested too deeply to be a COCO"):
        read_annotations(path)
