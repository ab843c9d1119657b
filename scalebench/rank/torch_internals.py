"""Every private name of torch that a rank uses. Any release of torch may drop one of them."""

import importlib
import json
import logging
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from scalebench.errors import ScalebenchError


class Internal(NamedTuple):
    path: str
    purpose: str
    value: Any
    """None if this torch lacks it."""
    is_extra: bool

    def get(self) -> Any:
        if self.value is None:
            raise ScalebenchError(self.complaint, "Install another torch, or a newer scalebench.")
        return self.value

    @property
    def complaint(self) -> str:
        return f"torch {torch.__version__} has no {self.path}, which is needed to {self.purpose}."


ALL: list[Internal] = []


def _probe(path: str, purpose: str, uses: tuple[str, ...] = (), is_extra: bool = False) -> Internal:
    """An instance's attributes are probed through a method that `uses` them."""
    try:
        value = pkgutil.resolve_name(path)
        if uses and not set(uses) <= set(value.__code__.co_names):
            path, value = f"{path} that uses {', '.join(uses)}", None
    except (ImportError, AttributeError):
        value = None
    ALL.append(Internal(path.replace(":", "."), purpose, value, is_extra))
    return ALL[-1]


_LOADER = "torch.utils.data.dataloader:"
_WORKERS = _LOADER + "_MultiProcessingDataLoaderIter."
_DDP = "torch.nn.parallel:DistributedDataParallel."
_FETCH = "torch.utils.data._utils.fetch:"

ENGINE = _probe("torch.autograd:Variable._execution_engine", "tell backward from the all-reduce")
VERSION = _probe("torch:Tensor._version", "see whether a loss writes to its batch")
LOADER_ITERATOR = _probe(_LOADER + "_BaseDataLoaderIter", "see a script's batches")
NEXT_INDEX = _probe(
    _LOADER + "_BaseDataLoaderIter._next_index", "count a script's samples", ("_sampler_iter",)
)
RESET = _probe(_LOADER + "_BaseDataLoaderIter._reset", "count a script's samples")
BACKWARD_ID = _probe("torch._C:_current_graph_task_id", "tell which forward passes train")
_COMPILED = _probe("torch.nn:Module.compile", "see a compiled model", ("_compiled_call_impl",))
PRE_FORWARD = _probe(_DDP + "_pre_forward", "see a script's DDP")
MAP_FETCHER = _probe(_FETCH + "_MapDatasetFetcher", "verify or sample a dataset")
STREAM_FETCHER = _probe(_FETCH + "_IterableDatasetFetcher", "verify or sample a stream")
WORKERS_ITERATOR = _probe(
    _LOADER + "_MultiProcessingDataLoaderIter", "sample spawned workers", is_extra=True
)
DISPATCH_MODE = _probe("torch.utils._python_dispatch:TorchDispatchMode", "see random draws")
BATCH_NORM = _probe("torch.nn.modules.batchnorm:_BatchNorm", "freeze batch norm")
_DATASET = _probe(_LOADER + "_BaseDataLoaderIter.__init__", "verify a sampler", ("_dataset",))
_PERSISTENT = _probe(_LOADER + "DataLoader.__iter__", "count samples", ("_iterator",))
_SHUT_DOWN = _probe(_WORKERS + "_shutdown_workers", "end DataLoader workers")
_PUT_INDEX = _probe(_WORKERS + "_try_put_index", "empty the prefetch queue")
_QUEUE = _probe(_WORKERS + "_next_data", "empty the prefetch queue", ("_rcvd_idx", "_send_idx"))
_WORKER = _probe("torch.utils.data._utils.worker:get_worker_info", "shard", ("_worker_info",))
_CHILDREN = _probe("torch.nn:Module.named_children", "find a script's model", ("_modules",))
NEW_GROUP = _probe("torch.distributed.distributed_c10d:_new_process_group_helper", "set groups up")
SPIN = _probe("torch.cuda:_sleep", "emulate a link")
_SPLITTER = _probe(
    "torch._dynamo.backends.distributed:DDPOptimizer",
    "charge a compiled model's split graph to communication",
    is_extra=True,
)
_GROUPS = _probe("torch.distributed.distributed_c10d:_world", "list groups", is_extra=True)
_SEQUENCE = _probe(
    "torch.distributed:ProcessGroup._get_sequence_number_for_group",
    "count collectives",
    is_extra=True,
)
_DDP_TIMING = _probe(
    _DDP + "_set_ddp_runtime_logging_sample_rate", "turn DDP's own timing off", is_extra=True
)
_METADATA = _probe("torch.autograd.graph:Node._input_metadata", "see the precision", is_extra=True)
_DYNAMO, _COMPILING = "torch._dynamo", "time torch.compile"
_CONVERTER = _probe(_DYNAMO + ":convert_frame._compile", _COMPILING, is_extra=True)
_GUARD_FAILURES = _probe(_DYNAMO + ".utils:guard_failures", _COMPILING, is_extra=True)
_COMPILE_CALLBACKS = _probe(_DYNAMO + ".callback:callback_handler", _COMPILING, is_extra=True)

# Kernels are named and not probed: one that this torch lacks is one that no model runs.
ATTENTION_KERNELS = (
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_fused_attention_overrideable",
)
RECURRENT_KERNELS = ("_cudnn_rnn", "miopen_rnn")


def missing() -> list[Internal]:
    return [internal for internal in ALL if internal.value is None]


def name_of(method: Internal) -> str:
    return method.get().__name__


def version_of(tensor: torch.Tensor) -> int:
    """It grows with every write in place."""
    return VERSION.get().__get__(tensor)


def versions_of(*tensors: torch.Tensor | None) -> tuple[int, ...]:
    """A tensor made in inference mode has none."""
    return tuple(0 if t is None or t.is_inference() else version_of(t) for t in tensors)


def import_dynamo() -> None:
    """Every optimizer imports it anyway."""
    importlib.import_module("torch._dynamo")


def compiler() -> tuple[Any, str, Any, Any] | None:
    """The module and name of what compiles a frame, the guards that failed, and the callbacks."""
    if any(each.value is None for each in (_CONVERTER, _GUARD_FAILURES, _COMPILE_CALLBACKS)):
        return None
    module = importlib.import_module(_DYNAMO + ".convert_frame")
    return module, name_of(_CONVERTER), _GUARD_FAILURES.value, _COMPILE_CALLBACKS.value


def wraps_compiled(module: torch.nn.Module) -> bool:
    """Whether it is what `torch.compile(model)` returns."""
    return "_orig_mod" in (children_of(module) or ())


def is_compiled(module: torch.nn.Module) -> bool:
    _COMPILED.get()
    return wraps_compiled(module) or module._compiled_call_impl is not None


def on_split_graph(note: Callable[[Callable[..., Any]], None]) -> None:
    """Calls `note` with the compiler's backend whenever DDP has a graph split at its buckets."""
    if (splitter := _SPLITTER.value) is None:
        return
    original = splitter.compile_fn

    def compile_fn(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = original(self, *args, **kwargs)
        if len(self.buckets) > 1:
            note(self.backend_compile_fn)
        return compiled

    splitter.compile_fn = compile_fn


def without_split_graphs() -> Any:
    return torch._dynamo.config.patch(optimize_ddp=False)


def collectives_by_group() -> dict[str, int] | None:
    """How many this rank has issued in each of its groups; None if the backend does not count."""
    if _GROUPS.value is None or _SEQUENCE.value is None:
        return None
    try:
        names = dict(_GROUPS.value.pg_names)
        return {name: _SEQUENCE.value(group) for group, name in names.items()}
    except RuntimeError:
        return None


def collectives_issued() -> int | None:
    """The same in all groups together."""
    by_group = collectives_by_group()
    return None if by_group is None else sum(by_group.values())


def rename_backend(group: Any, name: str) -> None:
    """What `get_backend` is to say of it."""
    groups = _GROUPS.get().pg_map
    groups[group] = name, groups[group][1]


def waits_in_nccl() -> bool | None:
    """Whether a collective is issued and not complete, by NCCL's flight recorder if it is on."""
    # It is not probed, since only builds with NCCL have it.
    dump = getattr(torch._C._distributed_c10d, "_dump_nccl_trace_json", None)
    groups = json.loads(dump(includeCollectives=False)).get("pg_status") if dump else None
    if not groups:
        return None
    return any(
        group["last_enqueued_collective"] != group["last_completed_collective"]
        for group in groups.values()
    )


def stop_ddp_timing(wrapper: Any) -> None:
    """Each of DDP's own timing samples makes the host wait for the device."""
    if _DDP_TIMING.value:
        _DDP_TIMING.value(wrapper, 2**31 - 1)


def gradient_types(node: Any) -> list[torch.dtype]:
    return [metadata.dtype for metadata in getattr(node, "_input_metadata", ())]


def is_flat_shard(parameter: torch.Tensor) -> bool:
    """Whether the older FSDP has flattened it, so that its shape depends on the rank."""
    return any(getattr(parameter, mark, False) for mark in ("_is_flat_param", "_fsdp_flattened"))


def flattened_count(models: Sequence[torch.nn.Module]) -> int | None:
    """The parameters of models in the older FSDP, before it flattened and sharded them."""
    flats = (getattr(module, "_flat_param", None) for model in models for module in model.modules())
    distinct = {id(flat): flat for flat in flats if flat is not None}
    return sum(sum(getattr(flat, "_numels", ())) for flat in distinct.values()) or None


def children_of(module: torch.nn.Module) -> Any:
    """None for a module that has not been initialised."""
    _CHILDREN.get()
    return vars(module).get("_modules")


def forget_workers(loader: Any) -> None:
    _PERSISTENT.get()
    loader._iterator = None


def end_workers(iterator: Any) -> None:
    if isinstance(iterator, LOADER_ITERATOR.get()) and hasattr(iterator, "_workers"):
        _SHUT_DOWN.get()(iterator)


def dataset_of(iterator: Any) -> Any:
    _DATASET.get()
    return iterator._dataset


def indices_of(iterator: Any) -> Any:
    """The sampler's iterator, if this is a DataLoader's own iterator."""
    return getattr(iterator, "_sampler_iter", None)


def set_indices(iterator: Any, indices: Iterator[Any]) -> None:
    iterator._sampler_iter = indices


@contextmanager
def worker_info_as(info: Any) -> Iterator[None]:
    """What `get_worker_info()` returns meanwhile."""
    module = _WORKER.get().__globals__
    before, module["_worker_info"] = module["_worker_info"], info
    try:
        yield
    finally:
        module["_worker_info"] = before


class GraphTrees:
    """Inductor's CUDA graphs. They are probed on use, as importing Inductor is slow."""

    def __init__(self, device_index: int) -> None:
        purpose, trees = "check --cuda-graphs", "torch._inductor.cudagraph_trees:"
        _probe(trees + "CUDAGraphTreeManager.execute_node", purpose, ("path_state",)).get()
        _probe(trees + "CUDAGraphTreeManager.update_generation", purpose, ("current_gen",)).get()
        self._manager = _probe(trees + "get_manager", purpose).get()
        self._counters = _probe("torch._dynamo.utils:counters", purpose).get()
        self._device_index = device_index
        known = _probe("torch._inductor:list_options", purpose).get()()
        self.options: dict[str, Any] = {"triton.cudagraphs": True}
        if "graph_partition" in known:
            self.options["graph_partition"] = False
        # torch 2.7 gives its reasons to the second, which does not pass them on to the first.
        log = logging.getLogger("torch._inductor.cudagraph_utils")
        self.skip_logs = log, log.getChild("__perf_hints")

    def has_skipped(self) -> bool:
        return self._counters["inductor"]["cudagraph_skips"] > 0

    def state(self) -> str | None:
        """WARMUP, RECORDING or EXECUTION; None if no graph has run since the step was marked."""
        manager = self._manager(self._device_index, False)
        if manager is None or manager.current_gen != manager.get_curr_generation():
            return None
        return manager.path_state.name


class PrefetchPause:
    """Lets a loader's prefetch queue run empty once, without losing or reordering a batch."""

    def __init__(self, weak_iterator: Callable[[], Any], queued: int) -> None:
        _PUT_INDEX.get()
        _QUEUE.get()
        self._iterator, self._queued, self._withheld = weak_iterator, queued, 0
        if (iterator := weak_iterator()) is not None:
            iterator._try_put_index = self._withhold

    def _withhold(self) -> None:
        self._withheld += 1

    def resume_if_empty(self) -> bool:
        """Must be called before every draw. Returns whether the pause is over."""
        iterator = self._iterator()
        if iterator is None:
            return True
        if iterator._rcvd_idx < iterator._send_idx:
            return False
        del iterator._try_put_index
        for _ in range(min(self._withheld, self._queued)):
            iterator._try_put_index()
        return True
