"""The cached JPEG sets behind `--data synthetic-jpeg`. It imports no torch."""

import fcntl
import io
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw

from scalebench.errors import UsageError
from scalebench.workloads.synthetic_photos import CLASSES, Photo, photos

DISTINCT = 256
JPEG_QUALITY = 85
VERSION = 1
"""Raise it when the files change, so that no run reads an older set."""


def ensure(layout: str, samples: int) -> Path:
    """The folder of a set with at least `samples` images, made now unless it is in the cache."""
    # A power of two, so that few sets pile up; never a larger set that happens to be there,
    # so that the length of an epoch does not depend on earlier runs.
    count = max(DISTINCT, 1 << max(samples - 1, 0).bit_length())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "scalebench"
    folder = cache.absolute() / f"jpeg-v{VERSION}-{layout}-{count}"
    if _is_whole(folder, layout, count):
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # The system frees this lock when its holder dies, however that happens.
        with open(cache / "jpeg.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(folder, layout, count):
                _make(folder, layout, count)
    except OSError as error:
        raise UsageError(
            f"Cannot write the synthetic JPEG files under {cache}: {error.strerror or error}.",
            "Free some space there, or set XDG_CACHE_HOME to a folder that you can write to.",
        ) from error
    return folder


def _is_whole(folder: Path, layout: str, count: int) -> bool:
    """Cache cleaners remove single files, so the folder's presence proves nothing."""
    present = [name for *_, names in os.walk(folder) for name in names if not name.startswith(".")]
    files_per_image = 1 if layout == "classes" else 2
    return len(present) == count * files_per_image


def _make(folder: Path, layout: str, count: int) -> None:
    # One name for all drafts, so that the next writer clears whatever a killed one left.
    draft = folder.with_name("jpeg.partial")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        for number, photo in enumerate(photos(DISTINCT)):
            for pattern, content in LAYOUTS[layout](number, photo).items():
                first, *others = (pattern.format(f"{i:07}") for i in range(number, count, DISTINCT))
                original = draft / first
                original.parent.mkdir(parents=True, exist_ok=True)
                original.write_bytes(content)
                for other in others:
                    _duplicate(original, os.path.join(draft, other))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _duplicate(original: Path, copy: str) -> None:
    try:
        os.link(original, copy)
    except OSError:
        shutil.copyfile(original, copy)


def _encode(image: Image.Image, kind: str = "JPEG") -> bytes:
    buffer = io.BytesIO()
    # No chroma subsampling, as cameras and editors write at high quality.
    image.save(buffer, kind, quality=JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()


def _classes(number: int, photo: Photo) -> dict[str, bytes]:
    return {f"class{number % CLASSES}/{{}}.jpg": _encode(photo.image)}


def _boxes(number: int, photo: Photo) -> dict[str, bytes]:
    width, height = photo.image.size
    lines = (
        f"{label} {(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f} "
        f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}\n"
        for label, left, top, right, bottom in photo.shapes
    )
    return {"images/{}.jpg": _encode(photo.image), "labels/{}.txt": "".join(lines).encode()}


def _text(number: int, photo: Photo) -> dict[str, bytes]:
    """A word is a strip along the top of a shape: words are flatter than objects."""
    lines = []
    for _, left, top, right, bottom in photo.shapes:
        base = min(bottom, top + 32)
        lines.append(f"{left},{top},{right},{top},{right},{base},{left},{base},word\n")
    return {"images/{}.jpg": _encode(photo.image), "gt/gt_{}.txt": "".join(lines).encode()}


def _masks(number: int, photo: Photo) -> dict[str, bytes]:
    mask = Image.new("L", photo.image.size)
    pen = ImageDraw.Draw(mask)
    for shape in photo.shapes:
        pen.rectangle(shape[1:], fill=shape.label + 1)
    return {"images/{}.jpg": _encode(photo.image), "masks/{}.png": _encode(mask, "PNG")}


LAYOUTS: dict[str, Callable[[int, Photo], dict[str, bytes]]] = {
    "classes": _classes,
    "boxes": _boxes,
    "text": _text,
    "masks": _masks,
}
"""For each layout, a sample's files: the path, with a gap for its number, and the content."""
