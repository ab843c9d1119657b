"""Shows the operators that a job runs, for the few steps in which a check needs them."""

import os
from collections.abc import Callable
from typing import Any

import torch

from scalebench.rank import torch_internals
from scalebench.rank.patching import patch

Listener = Callable[[Any, Any, dict[str, Any]], Callable[[Any], None] | None]
"""Takes an operator and its arguments. What it returns is then given the result."""


class Operators:
    def __init__(self) -> None:
        self.is_compiled = False
        """Compiled code would run differently under a dispatch mode, so none is entered then."""
        self._listeners: list[Listener] = []
        self._mode: Any = None
        # A loader's workers inherit the mode, and nothing in them is listened to.
        os.register_at_fork(after_in_child=self._listeners.clear)

        @patch("compile", torch)
        def _(call: Any, *args: Any, **kwargs: Any) -> Any:
            self.is_compiled = True
            return call(*args, **kwargs)

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)
        if self._mode is None and not self.is_compiled:
            self._mode = _mode_calling(self._listeners)
            self._mode.__enter__()

    def stop(self, listener: Listener) -> None:
        self._listeners.remove(listener)
        if self._mode is not None and not self._listeners:
            self._mode.__exit__(None, None, None)
            self._mode = None


def _mode_calling(listeners: list[Listener]) -> Any:
    base = torch_internals.DISPATCH_MODE.get()

    class Mode(base):  # type: ignore[misc,valid-type]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            waiting = [listener(operator, args, kwargs) for listener in listeners]
            result = operator(*args, **kwargs)
            for then in filter(None, waiting):
                then(result)
            return result

    return Mode()
