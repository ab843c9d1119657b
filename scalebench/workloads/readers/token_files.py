"""Files of token ids, cut into sequences."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from scalebench.errors import ScalebenchError, UsageError
from scalebench.workloads.readers import files

LAYOUT = "a .bin or .npy file of token ids, or a folder of them"
SUFFIXES = (".bin", ".npy")
# llm.c's shards begin with 256 int32 values, the first of which gives the tokens' type.
HEADER_BYTES = 1024
HEADER_TYPES = {20240520: "<u2", 20240801: "<u4"}
SURVEYED_TOKENS = 65_536


class Shard(NamedTuple):
    path: str
    dtype: np.dtype
    offset_bytes: int
    tokens: int

    def read(self, start: int, count: int) -> np.ndarray:
        offset = self.offset_bytes + start * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, count, offset=offset).astype(np.int64)


class TokenFiles(Dataset):
    """A sample is `length` + 1 tokens; its last is the first of the next."""

    def __init__(self, path: Path, length: int, vocab_size: int, dtype: str) -> None:
        files.require(path, LAYOUT, folder=False)
        found = files.walk(path, SUFFIXES) if path.is_dir() else [str(path)]
        paths = [p for p in files.prefer_training(found, path) if p.lower().endswith(SUFFIXES)]
        if not paths:
            raise UsageError(
                f"There is no token file at {path}.",
                f"Tokenise the text, and give --data {LAYOUT}.",
            )
        self.shards = [_describe(p, dtype) for p in paths]
        self.length, self.vocab_size = length, vocab_size
        self.starts = np.cumsum([0, *(max(s.tokens - 1, 0) // length for s in self.shards)])
        if len(self) == 0:
            raise UsageError(
                f"No file at {path} holds the {length + 1} tokens of one sample.",
                "Use more text, or a smaller --set seq_len.",
            )
        for shard in self.shards:
            self._check(shard, shard.read(0, min(shard.tokens, SURVEYED_TOKENS)), UsageError)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> Tensor:
        number = int(np.searchsorted(self.starts, index, side="right")) - 1
        shard = self.shards[number]
        tokens = shard.read(int(index - self.starts[number]) * self.length, self.length + 1)
        self._check(shard, tokens, ScalebenchError)
        return torch.from_numpy(tokens)

    def _check(self, shard: Shard, tokens: np.ndarray, error: type[ScalebenchError]) -> None:
        """Left unchecked, a bad id would end as an assertion on the device that names no file."""
        outside = tokens[(tokens < 0) | (tokens >= self.vocab_size)]
        if len(outside):
            raise error(
                f"{shard.path} holds token {outside.max()}, "
                f"outside the vocabulary of {self.vocab_size}.",
                "Give your tokenizer's size with --set vocab_size=N, or check --set token_dtype.",
            )


def _describe(path: str, dtype: str) -> Shard:
    try:
        return _array_file(path) if path.lower().endswith(".npy") else _raw_file(path, dtype)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(
            f"Cannot read tokens from {path}: {error}.", f"Give --data {LAYOUT}."
        ) from error


def _array_file(path: str) -> Shard:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
        raise ValueError(f"its array of {array.dtype} is not whole numbers stored row by row")
    return Shard(path, array.dtype, array.offset, array.size)


def _raw_file(path: str, dtype: str) -> Shard:
    with open(path, "rb") as file:
        head = file.read(4096)
    declared = HEADER_TYPES.get(int.from_bytes(head[:4], "little"))
    kind, offset = np.dtype(declared or dtype), HEADER_BYTES if declared else 0
    tokens, spare = divmod(os.path.getsize(path) - offset, kind.itemsize)
    if spare or tokens < 0:
        raise ValueError(f"its size is not a whole number of {kind.name} tokens")
    # Read as uint16, wider ids would pass for valid text in which every other token is tiny.
    halves = np.frombuffer(head, "<u2")
    if kind.itemsize == 2 and len(halves) >= 16 and halves[1::2].max() < 4 <= halves[::2].max():
        raise UsageError(
            f"{path} seems to hold ids wider than uint16.",
            "For 32-bit ids add --set token_dtype=uint32; save wider ones as a .npy file.",
        )
    return Shard(path, kind, offset, tokens)
