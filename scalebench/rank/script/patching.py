"""Replaces a function with one that is handed the original."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def patch(name: str, *homes: Any) -> Callable[[Callable[..., Any]], None]:
    """A decorator for `replacement(original, *args, **kwargs)`, put in every home of the name."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(homes[0], name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            # torch.compile must trace the script's code as it would alone, and none of ours.
            if torch.compiler.is_dynamo_compiling():
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        for home in homes:
            setattr(home, name, patched)

    return install
