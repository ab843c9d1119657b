"""Tells from the ranks' evidence which train on the same samples, and which share gradients."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from scalebench.records.counting import Layout


class Seen(Struct, frozen=True, kw_only=True):
    """One rank's evidence. Digests are None where there was nothing to digest."""

    fed: str | None = None
    drawn: str | None = None
    """The first batch of its loader."""
    is_constant: bool = False
    """Whether its input holds one value throughout, as made-up data may."""
    pieces: int = 1
    """How many times longer the loader's sequences are than those that it fed."""
    mesh_peers: tuple[int, ...] = ()
    """The ranks over which DTensor splits its layers."""
    activation_peers: tuple[int, ...] = ()
    """The ranks with which its forward pass exchanged activations."""
    is_later_stage: bool = False
    is_wrapped: bool = False
    """Whether DDP or FSDP reduced its gradients."""
    ddp_peers: tuple[int, ...] = ()
    sent_gradients: bool = False
    """Whether its own collectives carried as much as its gradients."""
    has_collectives: bool = False
    has_unseen_collectives: bool = False
    weights: str | None = None
    update: int | None = None
    """The samples in its usual update."""


class Arrangement(NamedTuple):
    layout: Layout | None
    sample_shares: list[float]
    """For each rank, how much of what it was fed is its own to count."""
    token_shares: list[float]
    fault: Literal["not-data-parallel", "duplicate-samples"] | None = None


def _same(ranks: Sequence[Seen], peers: Sequence[int], name: str) -> bool:
    digests = {getattr(ranks[peer], name) for peer in peers}
    return len(digests) == 1 and None not in digests


def _group(ranks: Sequence[Seen], rank: int) -> tuple[int, int] | None:
    """The sizes of its tensor-parallel and sequence-parallel groups; None if in doubt."""
    own, tensor = ranks[rank], 1
    # Experts and contrastive losses exchange activations too, but of different samples.
    split = [peer for peer in own.activation_peers if peer == rank or peer not in own.ddp_peers]
    for peers in (own.mesh_peers, split):
        if len(peers) > 1 and _same(ranks, peers, "fed"):
            tensor = max(tensor, len(peers))
    alike = [each for each in ranks if own.drawn and each.drawn == own.drawn]
    parts = len({each.fed for each in alike})
    if parts > 1 and parts == own.pieces:
        return tensor, parts
    if len(own.mesh_peers) > 1 and tensor == 1:
        return (len(own.mesh_peers), 1) if _same(ranks, own.mesh_peers, "drawn") else None
    return tensor, 1


def arrange(ranks: Sequence[Seen], global_batch: int | None = None) -> Arrangement:
    """`global_batch` is the stated one, which settles a layout that nothing else does."""
    size = len(ranks)
    firsts = [rank for rank, seen in enumerate(ranks) if not seen.is_later_stage]
    groups = {_group(ranks, rank) for rank in firsts}
    group = groups.pop() if len(groups) == 1 else None
    if group is None and firsts and global_batch:
        fed = sum(ranks[rank].update or 0 for rank in firsts)
        if fed and fed % global_batch == 0:
            group = 1, fed // global_batch
    if group is None or size % len(firsts) or len(firsts) % (group[0] * group[1]):
        return Arrangement(None, [], [])
    tensor, sequence = group
    layout = Layout(
        data=len(firsts) // (tensor * sequence),
        tensor=tensor,
        sequence=sequence,
        pipeline=size // len(firsts),
    )
    tokens = [0.0 if seen.is_later_stage else 1 / tensor for seen in ranks]
    arrangement = Arrangement(layout, [share / sequence for share in tokens], tokens)
    if layout.data == 1:
        return arrangement
    is_duplicated = _same(ranks, firsts, "fed")
    # A weight that DTensor splits between replicas gets the gradients of all of them.
    is_sharded = len(ranks[0].mesh_peers) > tensor * sequence
    if not is_sharded and not _shares_gradients(ranks, is_duplicated):
        return arrangement._replace(fault="not-data-parallel")
    if is_duplicated and not ranks[firsts[0]].is_constant:
        return arrangement._replace(fault="duplicate-samples")
    return arrangement


def _shares_gradients(ranks: Sequence[Seen], is_duplicated: bool) -> bool:
    if any(seen.is_wrapped or seen.sent_gradients for seen in ranks):
        return True
    # Compressed or compiled exchanges do not look like gradients, but keep the weights equal.
    # So does training on the same samples from the same start, with no exchange at all.
    exchanged = ranks[0].has_unseen_collectives if is_duplicated else ranks[0].has_collectives
    return exchanged and _same(ranks, range(len(ranks)), "weights")
