import numpy as np
import pytest
import torch
from PIL import Image

from scalebench.errors import ScalebenchError, UsageError
from scalebench.workloads.readers import images
from scalebench.workloads.readers.mask_folders import MaskFolders
from tests.workloads.harness import build, first_batch, save_image, save_text, without_gradient


def test_a_messy_class_folder_just_works(tmp_path):
    save_image(tmp_path / "cat/grey.JPEG", "L")
    save_image(tmp_path / "cat/print.jpg", "CMYK")
    save_image(tmp_path / "cat/deeper/alpha.PNG", "RGBA")
    save_image(tmp_path / "dög/one pixel.webp", size=(1, 1))
    Image.new("P", (9, 9)).save(tmp_path / "dög/palette.png", transparency=bytes([128]))
    for stray in ("cat/._grey.JPEG", "cat/Thumbs.db", "__MACOSX/a.jpg", "notes/a.txt", "top.jpg"):
        save_text(tmp_path / stray, "not an image")
    (tmp_path / "cat/loop").symlink_to(tmp_path / "cat")
    before = sorted(tmp_path.rglob("*"))
    workload = build("tiny", data=tmp_path)
    pixels, labels = first_batch(workload, len(workload.data))
    assert (pixels.shape, pixels.dtype) == ((5, 3, 32, 32), torch.uint8)
    assert labels.tolist() == [0, 0, 0, 1, 1]
    assert not workload.pool
    assert sorted(tmp_path.rglob("*")) == before


def test_only_the_training_split_is_read_and_the_head_widens_to_fit(tmp_path):
    for name in ("train/a", "train/b", "train/c", "val/a"):
        save_image(tmp_path / name / "1.jpg")
    workload = build("tiny", data=tmp_path, classes=2)
    assert len(workload.data) == 3
    assert workload.model[-1].out_features == 3


def test_a_class_named_train_is_not_taken_for_a_split(tmp_path):
    for name in ("tractor", "train", "trout"):
        save_image(tmp_path / name / "1.jpg")
    assert build("tiny", data=tmp_path).data.classes == ["tractor", "train", "trout"]


def test_sixteen_bit_grey_is_scaled_and_exif_rotation_applied(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert images.load_rgb(str(tmp_path / "deep.png")).getpixel((0, 0)) == (128, 128, 128)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "turned.jpg", exif=exif)
    assert images.load_rgb(str(tmp_path / "turned.jpg"), upright=True).size == (20, 40)


@pytest.mark.parametrize("keep_bytes", [0, 20, 700])
def test_a_corrupt_image_is_named(tmp_path, keep_bytes):
    path = save_image(tmp_path / "cat/broken.jpg", size=(300, 300))
    path.write_bytes(path.read_bytes()[:keep_bytes])
    with pytest.raises(ScalebenchError, match=r"cat/broken\.jpg"):
        build("tiny", data=tmp_path).data[0]


@pytest.mark.parametrize(
    "name", ["tiny", "yolov5n", "dbnet", "deeplabv3_resnet50", "bert_base", "gpt2"]
)
@pytest.mark.parametrize("place", ["missing", "empty", "flat", "flat/1.jpg"])
def test_data_in_the_wrong_layout_is_refused_by_its_path(tmp_path, name, place):
    (tmp_path / "empty").mkdir()
    save_image(tmp_path / "flat/1.jpg")
    with pytest.raises(UsageError) as refusal:
        build(name, data=tmp_path / place)
    assert place in refusal.value.message
    assert refusal.value.remedy


@pytest.mark.parametrize(
    ("image", "mask", "mode"),
    [
        ("images/a.JPG", "masks/a.PNG", "L"),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png", "P"),
        ("images/training/a.jpg", "annotations/training/a.png", "I;16"),
        ("train/images/city/a.png", "train/masks/city/a_mask.png", "RGB"),
    ],
)
def test_mask_layouts_and_modes(tmp_path, image, mask, mode):
    save_image(tmp_path / image, "L")
    save_image((tmp_path / image).with_stem("has_no_mask"))
    save_image(tmp_path / mask, mode, colour=(30, 30, 30) if mode == "RGB" else 30)
    data = MaskFolders(tmp_path, 32, classes=21)
    pixels, labels = data[0]
    assert (len(data), data.classes, pixels.shape) == (1, 31, (3, 32, 32))
    assert set(labels.unique().tolist()) - {255} == {30}


def test_a_black_and_white_mask_stays_on_its_object(tmp_path):
    picture = Image.new("L", (90, 60))
    picture.paste(255, (10, 5, 50, 40))
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        picture.save(tmp_path / folder / "a.png")
    data = MaskFolders(tmp_path, 64, classes=2)
    for _ in range(20):
        pixels, labels = data[0]
        assert ((pixels[0] > 127) == (labels == 1)).float().mean() > 0.95


def test_bad_masks_are_named(tmp_path):
    for name in "ab":
        save_image(tmp_path / f"images/{name}.jpg")
        save_image(tmp_path / f"masks/{name}.png", "L", colour=1)
    data = MaskFolders(tmp_path, 32, classes=2)
    save_image(tmp_path / "masks/b.png", "L", colour=7)
    with pytest.raises(ScalebenchError, match=r"b\.png holds class 7.*classes=8"):
        data[1]
    save_image(tmp_path / "masks/b.png", colour=(128, 0, 0))
    with pytest.raises(UsageError, match=r"b\.png holds colours"):
        MaskFolders(tmp_path, 32, classes=2)


def test_masks_that_ignore_every_pixel_still_give_gradients(tmp_path):
    for name in "ab":
        save_image(tmp_path / f"images/{name}.jpg")
        save_image(tmp_path / f"masks/{name}.png", "L", colour=255)
    workload = build("deeplabv3_resnet50", data=tmp_path, image_size=16)
    loss = workload.loss(workload.model, first_batch(workload))
    loss.backward()
    assert loss == 0
    assert without_gradient(workload.model) == []
