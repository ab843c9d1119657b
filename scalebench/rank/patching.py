"""Replaces a function with one that is handed the original, and can keep our errors from a job."""

import functools
import operator
import signal
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch.compiler import is_dynamo_compiling

_on_error: Callable[[Exception], None] | None = None


def contain_errors(on_error: Callable[[Exception], None]) -> None:
    """From now on a hook's own error goes to `on_error`, and the job goes on as it would alone."""
    global _on_error
    _on_error = on_error


def contain(error: Exception) -> None:
    """For an error raised in a hook. It is raised again unless errors are being contained."""
    # The job's signal handlers run in the midst of any code, and what they raise is the job's.
    handlers = (getattr(each, "func", each) for each in map(signal.getsignal, signal.Signals))
    theirs = {getattr(handler, "__code__", None) for handler in handlers}
    frames = traceback.walk_tb(error.__traceback__)
    if _on_error is None or any(frame.f_code in theirs for frame, _ in frames):
        raise error
    _on_error(error)


def contained(callback: Callable[..., None]) -> Callable[..., None]:
    """For a hook that torch calls, and that has no original to stand in for."""

    def call(*args: Any) -> None:
        try:
            callback(*args)
        except Exception as error:  # noqa: BLE001
            contain(error)

    return call


_NOT_CALLED = object()


class _Original:
    """Remembers how its call went, so that it is made exactly once whatever the hook does."""

    function: Any
    result: Any = _NOT_CALLED
    error: Exception | None = None

    @property
    def __name__(self) -> str:
        return str(self.function.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self.result = self.function(*args, **kwargs)
        except Exception as error:
            self.error = error
            raise
        return self.result


def around(
    replacement: Callable[..., Any], function: Any, switch: Any = None
) -> Callable[..., Any]:
    """Calls `replacement(function, *args, **kwargs)`; with a `switch`, while that is `active`."""

    def patched(*args: Any, **kwargs: Any) -> Any:
        # torch.compile must trace the script's code as it would alone, and none of ours.
        if is_dynamo_compiling() or not (switch is None or switch.active):
            return function(*args, **kwargs)
        if _on_error is None:
            return replacement(function, *args, **kwargs)
        original = _Original()
        original.function = function
        try:
            return replacement(original, *args, **kwargs)
        except Exception as error:
            if error is original.error:
                raise
            contain(error)
            if original.error is not None:
                raise original.error from original.error.__cause__
        finally:
            # Through its traceback, the error would keep the job's tensors alive.
            original.error = None
        return function(*args, **kwargs) if original.result is _NOT_CALLED else original.result

    return patched


class _Unpickled:
    """A hook on a class. It is pickled as the method that the class would have without it."""

    def __init__(self, kind: type, name: str, hook: Any) -> None:
        self._hook = hook
        owner = next(each for each in kind.__mro__ if name in vars(each))
        own = operator.getitem, ([vars(owner)[name]], 0)
        self._without = own if owner is kind else (getattr, (owner, name))

    def __get__(self, instance: Any, kind: type | None = None) -> Any:
        return self._hook.__get__(instance, kind)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._without


def put(home: Any, name: str, hook: Any) -> None:
    """cloudpickle, as in MLflow and Ray, saves a class that it cannot import with its methods."""
    if isinstance(home, type) and (home.__module__ == "__main__" or "<" in home.__qualname__):
        hook = _Unpickled(home, name, hook)
    setattr(home, name, hook)


def patch(name: str, *homes: Any, switch: Any = None) -> Callable[[Callable[..., Any]], None]:
    """A decorator for `replacement(original, *args, **kwargs)`, put in every home of the name."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(homes[0], name)
        patched = functools.wraps(original)(around(replacement, original, switch))
        if isinstance(homes[0], ModuleType):
            # pickle looks a function up by its name, and must find this one.
            patched.__module__ = homes[0].__name__
        for home in homes:
            put(home, name, patched)

    return install
