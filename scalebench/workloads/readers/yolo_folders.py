"""Boxes in YOLO's format: a text file for each image, with a line for each object."""

from functools import lru_cache
from pathlib import Path

from scalebench.errors import UsageError
from scalebench.workloads.readers import files
from scalebench.workloads.readers.box_annotations import BoxAnnotations, Row

MAX_CLASSES = 100_000
ROUNDING_SLACK = 0.05
"""How far past the image's edge a labelling tool may put a coordinate."""


def read(root: Path) -> BoxAnnotations | None:
    """None if no image under the root has a label file."""
    image_folder, label_folder = _folders(root)
    labels = files.by_stem(label_folder, (".txt",))
    images = files.by_stem(image_folder, files.IMAGE_SUFFIXES) if labels else {}
    if labels.keys().isdisjoint(images):
        return None
    # By the format's convention, an image with no label file shows only background.
    return BoxAnnotations(
        [(path, parse(labels[stem]) if stem in labels else []) for stem, path in images.items()]
    )


def _folders(root: Path) -> tuple[Path, Path]:
    split = files.training_split(root)
    images, labels = files.subfolder(split, "images"), files.subfolder(split, "labels")
    if images and labels:
        return files.training_split(images), files.training_split(labels)
    # The root may be images/ or images/train itself, which is what a YOLO config names.
    split = split.absolute()
    for folder in (split, split.parent):
        if folder.name.lower() == "images" and (labels := files.subfolder(folder.parent, "labels")):
            twin = labels / split.relative_to(folder)
            if twin.is_dir():
                return split, twin
    return split, split


def parse(path: str | Path) -> list[Row]:
    rows = []
    for number, line in files.numbered_lines(path):
        try:
            rows.append(_row(line))
        except ValueError as error:
            raise UsageError(
                f"{path}, line {number}: {error}, in {line[:80]!r}.",
                "Write class, centre x, centre y, width and height, the last four as fractions "
                "of the image: 0 0.5 0.5 0.2 0.3",
            ) from error
    return rows


# The synthetic JPEG set repeats a few thousand lines, and every rank of every launch reads it.
@lru_cache(maxsize=4096)
def _row(line: str) -> Row:
    fields = line.split()
    if len(fields) >= 5:
        # Between spaces, a comma is a decimal mark from a tool that follows the locale.
        fields = [field.rstrip(",;").replace(",", ".") for field in fields]
    else:
        fields = line.replace(",", " ").split()
    try:
        label, *values = map(float, fields)
    except ValueError:
        raise ValueError("something is not a number") from None
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(fields)} numbers make neither a box nor a polygon")
    if not (label.is_integer() and 0 <= label < MAX_CLASSES):
        raise ValueError(f"the class is not a whole number from 0 to {MAX_CLASSES - 1}")
    if not all(-ROUNDING_SLACK <= value <= 1 + ROUNDING_SLACK for value in values):
        raise ValueError("a coordinate is not between 0 and 1")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return label, min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
