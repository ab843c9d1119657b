"""The built-in models by name. It imports no torch, so the command line can read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Builtin:
    name: str
    summary: str
    factory: str
    """`module:function` under `scalebench.workloads`; the function takes a name and a Context."""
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

    @property
    def module(self) -> str:
        return f"scalebench.workloads.{self.factory.partition(':')[0]}"


def classifier(name: str) -> Builtin:
    """The entry of a torchvision classifier. Only torchvision knows whether the name exists."""
    return Builtin(
        name=name,
        summary="torchvision classifier",
        factory="classifiers:build",
        input="3x{image_size}x{image_size}",
        data="a folder of images for each class",
        batch_size=64,
        cpu_batch_size=4,
        options={"image_size": "224", "classes": "1000"},
        cpu_options={"image_size": "64"},
        jpeg_layout="classes",
    )


BUILTINS: dict[str, Builtin] = {entry.name: entry for entry in [classifier("resnet50")]}


def normalise(name: str) -> str:
    """The catalog's spelling of a name as people type it: `ResNet-50`, `bert-base`."""
    return name.strip().lower().replace("-", "_")


def lookup(name: str) -> Builtin:
    """The entry for a name; any name not listed is taken for a torchvision classifier."""
    name = normalise(name)
    return BUILTINS.get(name) or classifier(name)
