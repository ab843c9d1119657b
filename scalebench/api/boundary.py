"""What every public function does to its arguments on the way in, and to errors on the way out."""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, ParamSpec, TypeVar

import numpy as np

from scalebench.errors import UsageError, explained
from scalebench.launch.agent import Agent

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with ExitStack() as stack:
            for given in (*args, *kwargs.values()):
                if isinstance(given, Agent):
                    stack.enter_context(given.in_use())
            try:
                return function(*_builtin(args), **_builtin(kwargs))
            except BrokenPipeError:
                # The caller's own, from a `progress` that prints.
                raise
            except OSError as error:
                raise explained(error) from error

    return call


def _builtin(value: Any) -> Any:
    """With numpy's numbers and arrays as Python's own."""
    if isinstance(value, np.floating):
        # By its digits, or float32(0.05) would become 0.05000000074.
        return float(str(value))
    if isinstance(value, np.generic | np.ndarray):
        return _builtin(value.tolist())
    if isinstance(value, Mapping):
        return {_builtin(key): _builtin(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_builtin, value))
    if isinstance(value, str) and "\0" in value:
        raise UsageError(f"{value!r} holds a NUL character.", "Remove it.")
    return value
