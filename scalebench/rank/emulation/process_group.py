"""A process group in which this process is rank 0 of N, and nothing is sent.

Results are as if every rank held what this one does. torch's own fake group has no futures that
DDP can use, and takes no time.
"""

# torch declares each collective in several forms, and calls only one of them.
# mypy: disable-error-code="override,assignment"

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch import Tensor
from torch.futures import Future

from scalebench.errors import UsageError
from scalebench.link_model import Network
from scalebench.rank import torch_internals
from scalebench.rank.emulation.queues import HostQueue, StreamQueue
from scalebench.rank.patching import patch

_BACKEND = "emulated"
_OUTLOOKS = (0, -1, 1)
# By outlook. A link's own range is of its bandwidth, which small collectives do not feel.
_LATENCY_TIMES = (1.0, 1.5, 1 / 1.5)


def model_is_split() -> UsageError:
    return UsageError(
        "The job splits its model between ranks or sends from rank to rank, so one rank cannot "
        "stand for the others.",
        "--emulate is for data parallelism, such as DDP and FSDP. Run this job on real devices.",
    )


class Wire:
    """The one link that all of a rank's groups share."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.issued = 0
        self.sums_gradients = False
        """Only where nothing is timed: a pass over them takes longer than a fast link does."""
        self.busy_s = [0.0 for _ in _OUTLOOKS]
        """On the link as it is expected, at its slowest and at its fastest."""
        self._host = HostQueue()
        self._streams: dict[torch.device, StreamQueue] = {}

    def carry(
        self,
        times_s: Sequence[float],
        fill: Callable[[], None],
        result: Sequence[Tensor],
        inputs: Sequence[Tensor],
    ) -> Future[Any]:
        self.issued += 1
        self.busy_s = [busy_s + more_s for busy_s, more_s in zip(self.busy_s, times_s, strict=True)]
        if not (result and result[0].is_cuda):
            return self._host.submit(times_s[0], fill, result)
        device = result[0].device
        if device not in self._streams:
            future = functools.partial(Future, devices=[device])
            self._streams[device] = StreamQueue(torch.cuda, torch_internals.SPIN.get(), future)
        return self._streams[device].submit(times_s[0], fill, result, inputs)


@functools.lru_cache(maxsize=4096)
def _times_s(
    network: Network, collective: str, size_bytes: int, ranks: int, on_node: int
) -> tuple[float, ...]:
    """Of a group that has `on_node` of its ranks on this node."""
    if on_node < ranks:
        # The groups of the node's other ranks cross the same link at the same time.
        size_bytes = size_bytes * network.per_node // on_node
        network = replace(network, per_node=on_node)
    latency_s = network.seconds(collective, 0, ranks)
    return tuple(
        network.seconds(collective, size_bytes, ranks, outlook) + (times - 1) * latency_s
        for outlook, times in zip(_OUTLOOKS, _LATENCY_TIMES, strict=True)
    )


class EmulatedWork(dist.Work):
    def __init__(self, future: Future[Any]) -> None:
        super().__init__()
        self._future = future

    def wait(self, timeout: Any = None) -> bool:
        self._future.wait()
        return True

    def get_future(self) -> Future[Any]:
        return self._future

    def is_completed(self) -> bool:
        return self._future.done()

    def result(self) -> Any:
        return self._future.wait()


def _repeat(source: Tensor, into: Tensor) -> None:
    """Where the other ranks' parts have another size, they are zeros."""
    if into.shape == source.shape:
        into.copy_(source)
    elif source.numel() and into.numel() % source.numel() == 0 and into.is_contiguous():
        # Cloned, as FSDP gathers into the buffer that holds its own part.
        into.view(-1, source.numel()).copy_(source.clone().reshape(-1))
    else:
        into.zero_()


class EmulatedGroup(dist.ProcessGroup):
    """torch calls these methods by name, and has renamed some since 2.7."""

    def __init__(self, wire: Wire, ranks: Sequence[int], name: str) -> None:
        super().__init__(ranks.index(0), len(ranks))  # type: ignore[call-arg,arg-type,unused-ignore]
        self._wire, self._name, self._description = wire, name, ""
        self._on_node = sum(rank < wire.network.per_node for rank in ranks)

    def _run(
        self,
        collective: str,
        size_bytes: int,
        result: Sequence[Tensor],
        copies: Sequence[tuple[Tensor, Tensor]] = (),
        opts: Any = None,
    ) -> Any:
        """`copies` are pairs of a source and its place. `opts` are those of a reduction."""
        is_sum = opts is not None and opts.reduceOp == dist.ReduceOp.SUM
        is_scaled = is_sum and (
            self._wire.sums_gradients or torch_internals.BACKWARD_ID.get()() < 0
        )

        def fill() -> None:
            # Through `data`, as autograd does not see a real backend's writes either.
            with torch.inference_mode():
                for source, place in copies:
                    _repeat(source.data, place.data)
                for tensor in result if is_scaled else ():
                    if tensor.dtype != torch.bool:
                        tensor.data.mul_(self.size())

        times_s = _times_s(self._wire.network, collective, size_bytes, self.size(), self._on_node)
        return EmulatedWork(
            self._wire.carry(times_s, fill, result, [source for source, _ in copies])
        )

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return self._run("all_reduce", _bytes(tensors), tensors, opts=_reducing(opts))

    def reduce(self, tensors: Any, opts: Any = None) -> Any:
        return self._run("reduce", _bytes(tensors), tensors, opts=_reducing(opts))

    def broadcast(self, tensors: Any, opts: Any = None) -> Any:
        return self._run("broadcast", _bytes(tensors), tensors)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        pairs = zip(inputs, outputs, strict=False)
        copies = [(source, place) for source, places in pairs for place in places]
        places = [place for _, place in copies]
        return self._run("all_gather", _bytes(inputs) * self.size(), places, copies)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [own])

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        copies = list(zip(inputs, outputs, strict=True))
        return self._run("all_gather", _bytes(outputs), outputs, copies)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        copies = [(parts[0], place) for parts, place in zip(inputs, outputs, strict=False)]
        return self._run("scatter", _bytes(outputs) * self.size(), outputs, copies)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        copies = [(parts[0], place) for parts, place in zip(inputs, outputs, strict=True)]
        size_bytes = _bytes(outputs) * self.size()
        # gloo reduces the whole array on every rank, and keeps a part.
        collective = "all_reduce" if outputs[0].is_cpu else "reduce_scatter"
        return self._run(collective, size_bytes, outputs, copies, _reducing(opts))

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: Any = None) -> Any:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        parts = [[whole.reshape(self.size(), -1)[0]] for whole in inputs]
        return self.reduce_scatter(outputs, parts, opts)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        copies = [(inputs[0], place) for place in outputs]
        return self._run("all_to_all", _bytes(inputs), outputs, copies)

    def all_to_all_single(
        self, output: Tensor, whole: Tensor, _: Any, splits: Any, opts: Any = None
    ) -> Any:
        own = whole[: splits[0] if splits else len(whole) // self.size()]
        return self._run("all_to_all", _bytes([whole]), [output], [(own, output)])

    def barrier(self, opts: Any = None) -> Any:
        # NCCL's holds the host until the device has reached it.
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        return self._run("barrier", 0, [])

    def send(self, *_: Any, **__: Any) -> Any:
        raise model_is_split()

    recv = recv_anysource = send
    gather = allgather
    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def getBackendName(self) -> str:
        return _BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _bytes(tensors: Sequence[Tensor]) -> int:
    stored = (tensor.coalesce().values() if tensor.is_sparse else tensor for tensor in tensors)
    return sum(tensor.nbytes for tensor in stored)


def _reducing(opts: Any) -> Any:
    return opts if hasattr(opts, "reduceOp") else dist.AllreduceOptions()


def take_over_groups(wire: Wire) -> None:
    """From now on every process group is emulated, whichever backend is asked for."""

    def create(options: Any, _: Any) -> EmulatedGroup:
        ranks = options.global_ranks_in_group or range(options.group_size)
        return EmulatedGroup(wire, ranks, options.group_id)

    dist.Backend.register_backend(_BACKEND, create, extended_api=True, devices=["cpu", "cuda"])

    @patch(torch_internals.name_of(torch_internals.NEW_GROUP), dist.distributed_c10d)
    def _(call: Any, size: int, rank: int, ranks: Any, backend: str, *args: Any, **kw: Any) -> Any:
        # With a device bound, torch would split NCCL's communicator for each subgroup.
        group, store = call(size, rank, ranks, _BACKEND, *args, **kw | {"device_id": None})
        if isinstance(group, EmulatedGroup):
            # Scripts choose what they do by the backend's name.
            torch_internals.rename_backend(group, backend)
        return group, store

    @patch("monitored_barrier", dist)
    def _(_: Any, group: Any = None, *args: Any, **kw: Any) -> None:
        dist.barrier(group)

    @patch("broadcast_object_list", dist)
    def _(
        call: Any, objects: Any, src: Any = None, group: Any = None, *args: Any, **kw: Any
    ) -> Any:
        """No other rank has objects to send, so this one's stay."""
        return call(objects, 0, group, *args, **kw | {"group_src": None})
