"""Gathers what one rank shows of the job's layout, and settles the count with the other ranks."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import torch
import torch.distributed as dist

from scalebench.rank.counting import calls
from scalebench.rank.counting.settling import Reading, Stated, settle
from scalebench.rank.counting.tallies import Tally
from scalebench.rank.emulation.process_group import model_is_split
from scalebench.rank.runtime import Rank
from scalebench.records import Candidate, Counted, Layout
from scalebench.records.layouts import Arrangement, Seen, arrange

_WEIGHTS_COMPARED = 8


class Traffic:
    """The collectives that a script calls itself."""

    def __init__(self) -> None:
        self.calls = self.largest = 0
        self.near_backward = self.most_near_backward = 0
        """Elements exchanged between the start of a backward pass and the end of its update."""
        self.activation_peers: tuple[int, ...] = ()
        self.has_received = False
        self.late_lines: Counter[str | None] = Counter()
        """Where the script itself called collectives after backward, in one early update."""

    def note(self, args: Any, kwargs: Any, in_forward: bool, after_backward: bool) -> None:
        arrays = [t for t in calls.arrays_in((args, kwargs)) if t.is_floating_point()]
        self.calls += 1
        if not arrays:
            return
        elements = max(tensor.numel() for tensor in arrays)
        self.largest = max(self.largest, elements)
        if after_backward:
            self.near_backward += elements
        # Sharded weights and batch norm's statistics travel flat.
        if in_forward and not self.activation_peers and min(t.dim() for t in arrays) > 1:
            groups = (
                each for each in (*args, *kwargs.values()) if isinstance(each, dist.ProcessGroup)
            )
            self.activation_peers = peers_in(next(groups, None))

    def forget_set_up(self) -> None:
        """A broadcast of the initial weights is no sharing of gradients."""
        self.calls = self.largest = 0

    def update_ended(self) -> None:
        self.most_near_backward = max(self.most_near_backward, self.near_backward)
        self.near_backward = 0

    def carried(self, parameters: int) -> bool:
        """ZeRO reduces in buckets, and local SGD averages all the weights now and then."""
        return max(self.most_near_backward, self.largest) >= 0.75 * parameters > 0


def peers_in(group: Any) -> tuple[int, ...]:
    return tuple(dist.get_process_group_ranks(group or dist.group.WORLD))


def digest_of(excerpts: Iterable[torch.Tensor | None]) -> str | None:
    """It reads the device, so it belongs between steps."""
    values = [excerpt.tolist() for excerpt in excerpts if excerpt is not None]
    return hashlib.sha256(repr(values).encode()).hexdigest() if any(values) else None


def weights_digest(parameters: Sequence[torch.Tensor]) -> str | None:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return digest_of(map(calls.excerpt_of, trained[-_WEIGHTS_COMPARED:]))


def mesh_peers(parameters: Sequence[Any], under_fsdp: bool) -> tuple[int, ...]:
    """The largest group over which DTensor splits a weight, leaving FSDP's own sharding out."""
    largest: tuple[int, ...] = ()
    for parameter in parameters:
        placements = getattr(parameter, "placements", ())
        split = [dim for dim, placement in enumerate(placements) if not placement.is_replicate()]
        # FSDP puts its dimension before those of tensor parallelism.
        for dim in split[1:] if under_fsdp else split:
            mesh = parameter.device_mesh
            is_for_data = (mesh.mesh_dim_names or [""] * mesh.ndim)[dim].startswith(("dp", "ep"))
            if mesh.size(dim) > len(largest) and not is_for_data:
                largest = peers_in(mesh.get_group(dim))
    return largest


def check_can_stand_for_all(own: Seen, ranks: int) -> None:
    """A contrastive loss exchanges activations too, but among replicas."""
    replicas = len(own.ddp_peers) or (ranks if own.is_wrapped else 1)
    if len(own.mesh_peers) > 1 or (len(own.activation_peers) > 1 and replicas < ranks):
        raise model_is_split()


def _all_alike(own: Seen, ranks: int) -> Arrangement:
    shares = own.is_wrapped or own.sent_gradients or own.has_unseen_collectives
    return Arrangement(Layout(data=ranks), [1.0], [1.0], None if shares else "not-data-parallel")


def settled(rank: Rank, tallies: Sequence[Tally], stated: Stated | None, own: Seen) -> Counted:
    """Every rank must call it, once its steps are over."""
    count = settle(tallies, stated)
    if isinstance(count, Reading):
        own = msgspec.structs.replace(own, update=count.candidate().update)
    if rank.emulator:
        return counted(tallies, count, _all_alike(own, rank.trial.devices), 0)
    (everyone,) = rank.group.gather(msgspec.to_builtins(own))
    ranks = arrange(msgspec.convert(everyone, list[Seen]), rank.request.global_batch_size)
    return counted(tallies, count, ranks, rank.index)


def counted(
    tallies: Sequence[Tally], count: Reading | list[Candidate], ranks: Arrangement, rank: int
) -> Counted:
    result = Counted(samples=None, layout=ranks.layout, fault=ranks.fault)
    share = ranks.sample_shares[rank] if ranks.layout else None
    if share == 0:
        nothing = (0.0,) * len(tallies)
        return msgspec.structs.replace(result, samples=nothing, tokens=nothing)
    if not isinstance(count, Reading):
        return msgspec.structs.replace(result, candidates=tuple(count))
    if share is None or ranks.fault == "not-data-parallel":
        usual = count.candidate()
        return msgspec.structs.replace(result, batch=usual.batch, candidates=(usual,))
    # A batch that was fed again brought no new tokens.
    tokens = [
        tally.tokens * (tally.calls - tally.repeats) / tally.calls
        if tally.repeats and samples < (tally.whole or tally.totals[tally.axis or 0])
        else tally.tokens
        for tally, samples in zip(tallies, count.samples, strict=True)
    ]
    has_tokens = all(tokens[1:] or tokens)
    return msgspec.structs.replace(
        result,
        samples=tuple(samples * share for samples in count.samples),
        tokens=tuple(each * ranks.token_shares[rank] for each in tokens) if has_tokens else None,
        batch=count.candidate().batch,
        source=count.source,
    )
