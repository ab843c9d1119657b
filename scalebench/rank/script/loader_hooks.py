"""Sees the batches of any DataLoader, including subclasses that make or keep their own iterator."""

import functools
import inspect
import operator
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from scalebench.rank import torch_internals
from scalebench.rank.patching import around
from scalebench.rank.script.batches import Stream
from scalebench.rank.script.observer import Observer


@dataclass
class _Source:
    """One of torch's iterators. It may serve many passes, and reads ahead across them."""

    is_indexed: bool
    asked: deque[int] = field(default_factory=deque)
    stream: Stream | None = None


def hook_loaders(observer: Observer, hook: Any) -> None:
    iterator_class = torch_internals.LOADER_ITERATOR.get()
    # Weakly both ways, as a loader may hold its iterator and a stream holds its loader.
    latest_iterator: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    latest_pass: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def attach(iterator: Any, stream: Stream) -> None:
        source = vars(iterator)["scalebench_source"]
        source.stream, stream.asked, stream.iterator = stream, source.asked, weakref.ref(iterator)

    @hook("__init__", iterator_class)
    def _(call: Any, iterator: Any, loader: Any) -> None:
        call(iterator, loader)
        is_map = not isinstance(loader.dataset, IterableDataset)
        iterator.scalebench_source = _Source(is_map and loader.batch_sampler is not None)
        latest_iterator[loader] = weakref.ref(iterator)
        stream = latest_pass[loader]() if loader in latest_pass else None
        attach(iterator, stream if stream and not stream.exhausted else Stream(loader))

    @hook(torch_internals.name_of(torch_internals.RESET), iterator_class)
    def _(call: Any, iterator: Any, *args: Any, **kwargs: Any) -> Any:
        if source := getattr(iterator, "scalebench_source", None):
            source.asked.clear()
        return call(iterator, *args, **kwargs)

    # As the class has it now, so that a hook that was put on it earlier stays.
    next_index = getattr(iterator_class, torch_internals.name_of(torch_internals.NEXT_INDEX))

    @functools.wraps(next_index)
    def counted_index(iterator: Any) -> Any:
        """With no `hook` around it, which would cost more than it does itself."""
        indices = next_index(iterator)
        source = getattr(iterator, "scalebench_source", None)
        if source and source.is_indexed and observer.forwards.active:
            source.asked.append(operator.length_hint(indices))
        return indices

    setattr(iterator_class, next_index.__name__, counted_index)

    @hook("__next__", iterator_class)
    def _(call: Any, iterator: Any) -> Any:
        source = getattr(iterator, "scalebench_source", None)
        if source is None or source.stream.is_generated:
            return call(iterator)
        return observer.draw(source.stream, functools.partial(call, iterator))

    def generated(stream: Stream, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            while observer.active:
                try:
                    yield around(functools.partial(observer.draw, stream), batches.__next__)()
                except StopIteration:
                    return
            yield from batches
        finally:
            batches.close()  # type: ignore[attr-defined]

    def watch_passes(kind: type) -> None:
        """A pass begins with the `__iter__` that the script calls, and not with those it calls."""

        @hook("__iter__", kind)
        def _(call: Any, loader: Any) -> Any:
            if type(loader) is not kind:
                return call(loader)
            stream = Stream(loader)
            latest_pass[loader] = weakref.ref(stream)
            result = observer.read(stream, lambda: call(loader))
            is_torchs = hasattr(result, "scalebench_source")
            kept = latest_iterator[loader]() if loader in latest_iterator else None
            if is_torchs or kept is not None:
                attach(result if is_torchs else kept, stream)
            # A generator that wraps another loader leaves the observing to that one.
            if inspect.isgenerator(result) and "dataset" in vars(loader):
                stream.is_generated = True
                return generated(stream, result)
            return result

    def watch_all(kind: Any) -> None:
        for subclass in kind.__subclasses__():
            watch_all(subclass)
        watch_passes(kind)

    def on_subclass(kind: Any, **kwargs: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**kwargs)
        watch_passes(kind)

    watch_all(DataLoader)
    DataLoader.__init_subclass__ = classmethod(on_subclass)  # type: ignore[assignment,method-assign]
