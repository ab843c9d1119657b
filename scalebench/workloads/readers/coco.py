"""Boxes in COCO's JSON format."""

import math
import os
from pathlib import Path

import msgspec

from scalebench.errors import UsageError
from scalebench.workloads.readers import files
from scalebench.workloads.readers.box_annotations import BoxAnnotations, Row

Id = int | float | str


class Picture(msgspec.Struct):
    id: Id
    file_name: str
    width: float
    height: float


class Annotation(msgspec.Struct):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float | None = False


class Category(msgspec.Struct):
    id: Id


class Document(msgspec.Struct):
    images: list[Picture]
    annotations: list[Annotation]
    categories: list[Category] = []


def find(root: Path) -> Path | None:
    """The annotation file in a dataset's folder: that of the training boxes, if there are more."""
    folders = [files.subfolder(root, "annotations"), files.training_split(root), root]
    for folder in filter(None, folders):
        found = [e.path for e in files.entries(folder) if e.name.lower().endswith(".json")]
        instances = [path for path in found if "instances" in Path(path).name.lower()]
        if document := files.only_json(instances or found, folder, "the COCO annotations"):
            return document
    return None


def read(path: Path) -> BoxAnnotations:
    document = files.read_json(path, Document, "a COCO detection file")
    if not document.images:
        raise UsageError(f"{path} lists no images.", "Give --data the training annotations.")
    pictures = {_key(picture.id): picture for picture in document.images}
    # COCO's category ids have gaps: its 80 classes run up to 90.
    ids = [c.id for c in document.categories] or [a.category_id for a in document.annotations]
    labels = {key: label for label, key in enumerate(dict.fromkeys(map(_key, ids)))}

    rows: dict[str, list[Row]] = {key: [] for key in pictures}
    for number, annotation in enumerate(document.annotations):
        image, category = _key(annotation.image_id), _key(annotation.category_id)
        x, y, width, height = annotation.bbox
        picture = pictures.get(image)
        if picture is None:
            problem = f"image_id {image} is not among the images"
        elif category not in labels:
            problem = f"category_id {category} is not among the categories"
        elif not (picture.width > 0 and picture.height > 0):
            problem = f"its image, {picture.file_name}, has no width or height"
        elif not math.isfinite(x + y + width + height):
            problem = "its bbox is not four finite numbers"
        else:
            if width > 0 and height > 0 and not annotation.iscrowd:
                w, h = picture.width, picture.height
                row = (labels[category], x / w, y / h, (x + width) / w, (y + height) / h)
                rows[image].append(row)
            continue
        raise UsageError(f"{path}, annotations[{number}]: {problem}.", "Correct it or remove it.")

    paths = _locate(path, [picture.file_name.replace("\\", "/") for picture in pictures.values()])
    return BoxAnnotations(list(zip(paths, rows.values(), strict=True)), len(labels))


def _key(value: Id) -> str:
    """Exporters write the same id as 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _locate(path: Path, names: list[str]) -> list[str]:
    """The images' paths. The file does not say which folder its names start from."""
    here, split = path.absolute().parent, path.stem.rpartition("_")[2]
    folders = [
        base / below
        for below in (split, f"images/{split}", "images", "", "data", "JPEGImages")
        for base in (here, here.parent)
    ]
    # A file exported on another machine may hold that machine's whole paths.
    for tried in (names, [os.path.basename(name) for name in names]):
        for folder in folders:
            if any(os.path.isfile(os.path.join(folder, name)) for name in tried[:20]):
                paths = [os.path.join(folder, name) for name in tried]
                _require_all(path, paths)
                return paths
    raise UsageError(
        f"{path} lists images, such as {names[0]}, that are in no folder near it.",
        f"Put them beside it, in {here.parent / split} or in {here.parent / 'images'}.",
    )


def _require_all(path: Path, images: list[str]) -> None:
    # One listing a folder, since a look-up for each image is slow on network storage.
    folders = filter(os.path.isdir, {os.path.dirname(image) for image in images})
    present = {entry.path for folder in folders for entry in files.entries(folder)}
    missing = [image for image in images if image not in present and not os.path.isfile(image)]
    if missing:
        raise UsageError(
            f"{len(missing)} of the {len(images)} images in {path} are missing, "
            f"such as {missing[0]}.",
            "Copy the rest, or use an annotation file that lists only those you have.",
        )
