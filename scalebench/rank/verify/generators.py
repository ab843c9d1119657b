"""The random generators that a dataset may draw from, and fingerprints of their states."""

import hashlib
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_OWNED = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_DEPTH = 4
_LONGEST_LIST = 32


def digest(value: Any) -> str:
    """Of plain values, arrays and tensors, and of nests of them."""
    return hashlib.blake2b(b"".join(_bytes(value)), digest_size=8).hexdigest()


def _bytes(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().contiguous().reshape(-1)
        yield flat.view(torch.uint8).numpy().tobytes()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _bytes(item)
    elif hasattr(value, "tobytes"):
        yield value.tobytes()
    else:
        yield repr(value).encode()


def generators(dataset: Any) -> dict[str, Any]:
    """The three global ones, and any that the dataset or its transforms hold."""
    found = {
        "Python's generator": random,
        "NumPy's generator": np.random,
        "torch's generator": torch.default_generator,
    }
    return found | dict(_owned(dataset, "the dataset", _DEPTH))


def _owned(holder: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, _OWNED):
        if not isinstance(holder, random.SystemRandom):
            yield name.replace("the dataset.", "the dataset's ", 1), holder
    elif depth and isinstance(holder, list | tuple):
        for index, item in enumerate(holder[:_LONGEST_LIST]):
            yield from _owned(item, f"{name}[{index}]", depth - 1)
    elif depth and not isinstance(holder, type | type(random)):
        for attribute, value in getattr(holder, "__dict__", {}).items():
            yield from _owned(value, f"{name}.{attribute}", depth - 1)


def state(generator: Any) -> str:
    if isinstance(generator, torch.Generator):
        return digest(generator.get_state())
    if isinstance(generator, np.random.Generator):
        return state(generator.bit_generator)
    if isinstance(generator, np.random.BitGenerator):
        return digest(pickle.dumps(generator.state))
    read = getattr(generator, "getstate", None) or generator.get_state
    return digest(pickle.dumps(read()))


def reset(generator: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(0)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(0).state
    else:
        generator.seed(0)
