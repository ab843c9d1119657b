"""The built-in models by name. It imports no torch, so the command line can read it."""

import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from scalebench.workload import Context, Workload
from scalebench.workloads.classifier_defaults import DEFAULTS, Defaults


@dataclass(frozen=True)
class Builtin:
    name: str
    summary: str
    module: str
    """It has a function `build(name, ctx)`."""
    input: str
    """The shape of a sample, as a format string over the options."""
    data: str
    """What `--data` must hold."""
    batch_size: int
    cpu_batch_size: int
    options: Mapping[str, str] = field(default_factory=dict)
    """Every `--set` key that the model takes, with its default."""
    cpu_options: Mapping[str, str] = field(default_factory=dict)
    """Smaller inputs, so that a sweep on CPU ranks ends in minutes."""
    jpeg_layout: str | None = None
    """The layout of `--data synthetic-jpeg` that it reads; None if it takes no images."""

    def build(self, ctx: Context) -> Workload:
        return importlib.import_module(self.module).build(self.name, ctx)


IMAGE = "3x{image_size}x{image_size}"
CLASS_FOLDERS = "a folder of images for each class"
BOXES = "COCO JSON, or YOLO images/ and labels/"


def classifier(name: str) -> Builtin:
    """The entry of a torchvision classifier. Only torchvision knows whether the name exists."""
    defaults = DEFAULTS.get(name, Defaults())
    smaller = defaults.cpu_image_size != defaults.image_size
    return Builtin(
        name=name,
        summary="torchvision classifier",
        module="scalebench.workloads.classifiers",
        input=IMAGE,
        data=CLASS_FOLDERS,
        batch_size=defaults.batch_size,
        cpu_batch_size=defaults.cpu_batch_size,
        options={"image_size": str(defaults.image_size), "classes": "1000"},
        cpu_options={"image_size": str(defaults.cpu_image_size)} if smaller else {},
        jpeg_layout="classes",
    )


def _yolov5(name: str, summary: str, batch_size: int) -> Builtin:
    return Builtin(
        name=name,
        summary=summary,
        module="scalebench.workloads.yolov5",
        input=IMAGE,
        data=BOXES,
        batch_size=batch_size,
        cpu_batch_size=4,
        options={"image_size": "640", "classes": "80"},
        cpu_options={"image_size": "160"},
        jpeg_layout="boxes",
    )


_ENTRIES = [
    Builtin(
        name="tiny",
        summary="a small classifier for trials",
        module="scalebench.workloads.tiny",
        input=IMAGE,
        data=CLASS_FOLDERS,
        batch_size=64,
        cpu_batch_size=8,
        options={"image_size": "32", "classes": "10"},
        jpeg_layout="classes",
    ),
    classifier("resnet50"),
    Builtin(
        name="bert_base",
        summary="question answering",
        module="scalebench.workloads.bert",
        input="{seq_len} tokens",
        data="SQuAD JSON with a vocab.txt",
        batch_size=32,
        cpu_batch_size=2,
        options={"seq_len": "384", "layers": "12", "vocab_size": "30522", "vocab": ""},
        cpu_options={"seq_len": "32"},
    ),
    Builtin(
        name="gpt2",
        summary="language model",
        module="scalebench.workloads.gpt2",
        input="{seq_len} tokens",
        data=".bin or .npy files of token ids",
        batch_size=8,
        cpu_batch_size=1,
        options={"seq_len": "1024", "layers": "12", "vocab_size": "50257", "token_dtype": "uint16"},
        cpu_options={"seq_len": "32"},
    ),
    _yolov5("yolov5n", "object detection, nano", batch_size=64),
    _yolov5("yolov5s", "object detection, small", batch_size=32),
    Builtin(
        name="ppyolo_r18vd",
        summary="object detection",
        module="scalebench.workloads.ppyolo",
        input=IMAGE,
        data=BOXES,
        batch_size=64,
        cpu_batch_size=4,
        options={"image_size": "512", "classes": "80"},
        cpu_options={"image_size": "128"},
        jpeg_layout="boxes",
    ),
    Builtin(
        name="dbnet",
        summary="text detection",
        module="scalebench.workloads.dbnet",
        input=IMAGE,
        data="images with ICDAR text files",
        batch_size=32,
        cpu_batch_size=2,
        options={"image_size": "640"},
        cpu_options={"image_size": "128"},
        jpeg_layout="text",
    ),
    Builtin(
        name="deeplabv3_resnet50",
        summary="segmentation",
        module="scalebench.workloads.deeplab",
        input=IMAGE,
        data="images/ and masks/",
        batch_size=16,
        cpu_batch_size=2,
        options={"image_size": "480", "classes": "21"},
        cpu_options={"image_size": "64"},
        jpeg_layout="masks",
    ),
]
BUILTINS: dict[str, Builtin] = {entry.name: entry for entry in _ENTRIES}


def spelling_key(name: str) -> str:
    """The name without case or separators. One between digits stays: 1.6GF is not 16GF."""
    joined = re.sub(r"[-_./\s]+", "_", name.lower())
    return re.sub(r"(?<!\d)_|_(?!\d)", "", joined)


_SPELLINGS = {spelling_key(name): name for name in (*DEFAULTS, *BUILTINS)}


def normalise(name: str) -> str:
    """The catalog's spelling of a name as people type it: `ResNet-50`, `bert-base`."""
    return _SPELLINGS.get(spelling_key(name)) or name.strip().lower().replace("-", "_")


def lookup(name: str) -> Builtin:
    """The entry for a name; any name not listed is taken for a torchvision classifier."""
    name = normalise(name)
    return BUILTINS.get(name) or classifier(name)
