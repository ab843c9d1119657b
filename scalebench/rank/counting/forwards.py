"""Sees a model's outermost calls, and which of them a backward pass reaches.

During the first update, `nn.Module.__call__` is replaced to find the modules that a script calls
itself. From then on only their classes' calls are seen, and other layers run as they would alone.
The modules carry no hooks: those would be pickled with a model, and TorchScript would refuse them.
"""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from scalebench.rank import fingerprint, torch_internals
from scalebench.rank.counting import calls
from scalebench.rank.counting.calls import Call
from scalebench.rank.patching import around, contain, put

_PLAIN_CALL = nn.Module.__call__
# A process that never updates would keep its calls, and their excerpts on the device, for ever.
_MOST_CALLS = 1 << 16
_MOST_EXCERPTS = 1 << 10
# By the id of a module, so that a copy of it is not taken for it.
_watches: dict[int, "ForwardWatch"] = {}
_watched_classes: weakref.WeakSet[type] = weakref.WeakSet()


def _watch_class(kind: Any, wraps_compiled: bool) -> None:
    own = vars(kind).get("__call__")

    def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # Looked up each time, as torch.fx and the search replace the one in nn.Module.
        call = functools.partial(own, module) if own else super(kind, module).__call__
        if torch.compiler.is_dynamo_compiling():
            return call(*args, **kwargs)
        watch = _watches.get(id(module))
        if watch is None or watch.open is not None or watch.is_searching:
            return call(*args, **kwargs)
        output = None
        try:
            watch.begin(module, args, kwargs)
        except Exception as error:  # noqa: BLE001
            contain(error)
        try:
            output = call(*args, **kwargs)
        finally:
            watch.end(module, output)
        return output

    if wraps_compiled and own is None:
        # torch 2.7 wraps the compiled graph in this class too, and fails to trace super() on it.
        # Dynamo skips by code object, so this function needs one of its own.
        __call__.__code__ = __call__.__code__.replace()
        torch.compiler.disable(__call__, recursive=False)
    put(kind, "__call__", __call__)
    _watched_classes.add(kind)


class _Known:
    """A module, or a compiled function, that the script calls itself."""

    def __init__(self, target: Any) -> None:
        layers = list(target.modules()) if isinstance(target, nn.Module) else []
        weights = (p for p in target.parameters() if p.requires_grad) if layers else iter(())
        weight = next(weights, None)
        self.weight = weakref.ref(weight) if weight is not None else None
        self.is_frozen = bool(layers) and weight is None
        self.embeds = any(isinstance(layer, nn.Embedding) for layer in layers)
        self.is_sequence_first = any(_batch_first(layer) is False for layer in layers)
        self.is_trained = False
        self.axis: int | None = None
        self.last_input: Callable[[], Any] = lambda: None
        self.last_versions: tuple[int, ...] = (0, 0)


def _batch_first(layer: nn.Module) -> bool | None:
    return layer.batch_first if isinstance(layer, nn.RNNBase | nn.MultiheadAttention) else None


class ForwardWatch:
    def __init__(self, on_call: Callable[[Any, bool], None] = lambda *_: None) -> None:
        self._on_call = on_call
        """Is told the module, and whether it has been called to train, now or before."""
        self.active = True
        self.open: Any = None
        self.is_searching = False
        self.keeps_inputs = self.keeps_excerpts = True
        self._known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()
        self._unhooked: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._calls: list[Call] = []
        self._waiting: list[Call] = []
        self._call: Call | None = None
        self.usual: Call | None = None
        """The one call that each of the last updates made. Its like is not described again."""
        self._assumed: Call
        self._usual_output: list[Any] = []
        """Of such a call, until a backward pass begins."""
        self._thread = threading.get_ident()
        self._backward_id = torch_internals.BACKWARD_ID.get()

        def searching_call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or not self._is_worth_seeing(module):
                return _PLAIN_CALL(module, *args, **kwargs)
            call = functools.partial(_PLAIN_CALL, module)
            return around(functools.partial(self.observe, module), call)(*args, **kwargs)

        self._searching_call = searching_call

    def search(self) -> None:
        # Dynamo notes Module.__call__ when it is imported, and must note torch's own.
        torch_internals.import_dynamo()
        self.is_searching = True
        self._swap(_PLAIN_CALL, self._searching_call)

    def end_search(self) -> None:
        self.is_searching = False
        self._swap(self._searching_call, _PLAIN_CALL)
        for module in [each for each in self._known if isinstance(each, nn.Module)]:
            self.hook(module)

    def adopt(self, model: nn.Module) -> None:
        """A trained model that the script may call without its wrapper, as it does to validate."""
        self._known.setdefault(model, _Known(model)).is_trained = True
        self.hook(model)

    def hook(self, module: nn.Module) -> None:
        if type(module) not in _watched_classes and module not in self._unhooked:
            _watch_class(type(module), torch_internals.wraps_compiled(module))
        if id(module) not in _watches and module not in self._unhooked:
            _watches[id(module)] = self
            weakref.finalize(module, _watches.pop, id(module), None)

    def compiled(self, function: Any) -> Callable[..., Any]:
        """Hooks inside a compiled function do not run, so its own arguments are what is fed."""
        target = getattr(getattr(function, "__wrapped__", None), "__self__", None)
        if isinstance(target, nn.Module):
            self._unhooked.add(target)
        else:
            target = function

        @functools.wraps(function)
        def observed(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or self.open is not None:
                return function(*args, **kwargs)
            return around(functools.partial(self.observe, target), function)(*args, **kwargs)

        return observed

    @staticmethod
    def _swap(old: Any, new: Any) -> None:
        # torch.fx puts its own there while it traces.
        if nn.Module.__call__ is old:
            nn.Module.__call__ = new  # type: ignore[method-assign]

    @contextmanager
    def search_paused(self) -> Iterator[None]:
        """Compiled code that met the replacement would be compiled again once it is gone."""
        if not self.is_searching:
            yield
            return
        self._swap(self._searching_call, _PLAIN_CALL)
        try:
            yield
        finally:
            if self.is_searching and self.open is None:
                self._swap(_PLAIN_CALL, self._searching_call)

    def _is_worth_seeing(self, module: nn.Module) -> bool:
        """Losses and transforms are modules too, but have no weights."""
        if not (self.is_searching and self.open is None and self._is_own_call()):
            return False
        return next(module.parameters(), None) is not None

    def _is_own_call(self) -> bool:
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return self.active and threading.get_ident() == self._thread and not is_traced

    def observe(self, target: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_own_call():
            return call(*args, **kwargs)
        with self.search_paused():
            self.begin(target, args, kwargs)
            output = None
            try:
                with self._finding_axis(target):
                    output = call(*args, **kwargs)
            finally:
                self.end(target, output)
        return output

    @contextmanager
    def _finding_axis(self, target: Any) -> Iterator[None]:
        """A recurrent or attention layer knows its own batch, whatever was transposed before it."""
        call, handles = self._call, []

        def note(layer: nn.Module, args: Any) -> None:
            if torch.compiler.is_dynamo_compiling() or not (call and args):
                return
            if isinstance(args[0], torch.Tensor) and args[0].dim() == 3:
                batch = args[0].shape[0 if layer.batch_first else 1]
                if batch in call.shape[:2]:
                    call.axis = self._known[target].axis = call.shape.index(batch)

        if self.is_searching and call and isinstance(target, nn.Module):
            layers = list(target.modules())
            if not any(map(torch_internals.is_compiled, layers)):
                # The encoder layer's fused path never calls its attention, but only in inference.
                first = next((each for each in layers if _batch_first(each) is not None), None)
                handles = [first.register_forward_pre_hook(note)] if first is not None else []
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    def begin(self, target: Any, args: Any, kwargs: Any) -> None:
        if not self._is_own_call():
            return
        if self._usual_output:
            # Two calls before a backward pass: which of them it reaches must be seen after all.
            self._calls.append(dataclasses.replace(self._assumed, backward=None))
            self._follow(self._calls[-1], self._usual_output.pop())
        elif (usual := self.usual) and usual.owner == id(target) and not self._calls:
            main = args[0] if args else kwargs.get("input_ids")
            if type(main) is torch.Tensor and main.shape == usual.shape and torch.is_grad_enabled():
                self.open = target
                self._call = self._assumed = usual
                self._on_call(target, True)
                return
        known = self._known.get(target)
        if known is None or (known.is_frozen and self.is_searching):
            known = self._known[target] = _Known(target)
        self.open, self._call = target, None
        if torch.is_grad_enabled() and not known.is_frozen:
            known.is_trained = True
            self._call = self._describe(target, known, args, kwargs)
        # Checkpointing calls a module again inside backward, which is no new phase.
        if self._backward_id() < 0:
            self._on_call(target, known.is_trained)

    def _describe(self, target: Any, known: _Known, args: Any, kwargs: Any) -> Call | None:
        ids = calls.named_ids(args, kwargs)
        main = ids if ids is not None else calls.main_input(args, kwargs)
        if main is None or len(self._calls) >= _MOST_CALLS:
            return None
        call = Call(id(target), tuple(main.shape), calls.items_in(args))
        call.is_data = not main.requires_grad
        if self._backward_id() >= 0:
            # Checkpointing may break off its second call, which then has no output.
            call.output = "constant"
        if ids is not None:
            call.axis = 0
        elif known.axis is not None or known.is_sequence_first:
            call.axis = known.axis
        else:
            call.axis = calls.usual_axis(main)
        if ids is not None or (known.embeds and calls.are_ids(main)):
            call.tokens = main.numel()
        weight = known.weight() if known.weight else None
        versions = torch_internals.versions_of(main, weight)
        call.is_repeat = known.last_input() is main and versions[0] == known.last_versions[0]
        is_same_update = call.is_repeat and any(each.owner == call.owner for each in self._calls)
        is_probe = is_same_update and versions[1] != known.last_versions[1]
        known.last_input, known.last_versions = weakref.ref(main), versions
        if is_probe:
            # The same batch at other weights, as in L-BFGS or SAM, is surely nothing new.
            return None
        if self.keeps_inputs:
            call.inputs = fingerprint.inputs_of(calls.arrays_in((args, kwargs)))
        if self.keeps_excerpts and len(self._calls) < _MOST_EXCERPTS:
            call.excerpt = calls.excerpt_of(main)
        self._calls.append(call)
        return call

    def end(self, target: Any, output: Any) -> None:
        if self.open is not target:
            return
        call, self.open, self._call = self._call, None, None
        if call is not None and call is self.usual:
            self._usual_output.append(output)
        elif call is not None:
            self._follow(call, output)

    def backward_begins(self) -> None:
        if self._usual_output:
            self._usual_output.clear()
            self._calls.append(self._assumed)

    def _follow(self, call: Call, output: Any) -> None:
        backward_id = self._backward_id

        def reached(_: Any) -> None:
            call.backward = backward_id()

        try:
            for tensor in calls.tensors_in(output):
                if (node := tensor.grad_fn) is not None:
                    node.register_prehook(reached)
                    call.output = "watched"
                elif call.output == "unseen":
                    call.output = "constant"
        except Exception as error:  # noqa: BLE001
            contain(error)

    def trained_modules(self) -> list[nn.Module]:
        """In the order of their first calls."""
        known = self._known.items()
        return [each for each, seen in known if seen.is_trained and isinstance(each, nn.Module)]

    def take(self) -> list[Call]:
        """The calls since the last time that were trained on."""
        if self._usual_output:
            self.backward_begins()
        made, self._calls = self._calls, []
        # The usual case, by itself as it comes in every step.
        if len(made) == 1 and made[0].backward is not None and not self._waiting:
            return made
        reached = [call for call in made if call.backward is not None or call.output == "unseen"]
        unreached = [call for call in made if call.backward is None and call.output == "watched"]
        # A GAN's generator is called before its critic's update, and trained after it.
        late = [call for call in self._waiting if call.backward is not None]
        self._waiting = unreached if reached else []
        # A view that is changed in place loses its hooks.
        return reached + late or unreached
