"""Memory that keeps growing. It costs no speed, but it ends a long job."""

from collections.abc import Iterator

from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.analysis.memory import Growth, growth
from scalebench.analysis.telemetry import within
from scalebench.analysis.timing import Timing
from scalebench.records import Hoard, Kept, MemorySample
from scalebench.text import humanize

_ACTIONS = {
    "rank": "Look for a list or cache that grows with each step, such as losses kept without "
    ".item() or .detach(). tracemalloc shows which line allocates.",
    "workers": "Look for a cache or list in the dataset or its transforms, of which each worker "
    "fills its own. Bound it, or keep one array in shared memory or in a mapped file.",
    "inherited": "Keep the dataset's lists and dicts of Python objects in numpy arrays, tensors "
    "or Arrow tables, which reading does not copy.",
}


def _fastest(launch: Timing) -> Growth | None:
    """On the node that runs out first."""
    kept = (record.size_bytes for rank in launch.data.ranks for record in rank.all(Kept))
    kept_bytes = max(kept, default=0)
    found = (growth(within(launch, n, MemorySample), kept_bytes) for n in range(launch.data.nodes))
    return min(filter(None, found), key=lambda g: g.free_bytes / g.bytes_per_s, default=None)


def described(found: Growth) -> Seen:
    rank = found.ranks[0] if len(found.ranks) == 1 else None
    whose = f"rank {rank}" if rank is not None else humanize.count(len(found.ranks), "rank")
    if found.holder != "rank":
        whose = f"the DataLoader workers of {whose}"
    message = (
        f"The memory of {whose} keeps growing, by {humanize.size(found.bytes_per_s)} a second."
    )
    if found.holder == "inherited":
        message += " They copy the pages that they got through fork, as they touch them."
    free = f"the {humanize.size(found.free_bytes)} that are free"
    if found.runs_out_s is None:
        message += f" That can take {humanize.size(found.most_bytes)} more of {free}."
    else:
        message += f" If it goes on, {free} run out in {humanize.duration(found.runs_out_s)}."
    return Seen(message, _ACTIONS[found.holder], rank=rank)


@rule("memory-growth", certain=True)
def memory_growth(size: Evidence) -> Iterator[Seen]:
    found = [each for timing in size.timings if (each := _fastest(timing))]
    if 2 * len(found) <= len(size.timings):
        return
    seen, loader = described(found[0]), size.built.loader
    reads_data = found[0].holder != "rank"
    if reads_data and not loader.persistent:
        freed = "These workers restart with each epoch, which frees what they hold."
        seen = seen._replace(message=f"{seen.message} {freed}")
    where = loader.dataset_where if reads_data else None
    hoard = size.launches[0].ranks[found[0].ranks[0]].first(Hoard)
    if hoard and not reads_data:
        where = hoard.where
        seen = seen._replace(
            message=f"{seen.message} `{hoard.name}` grows with every step, and held "
            f"{humanize.count(hoard.items, 'item')} at the end.",
            action="Keep only numbers there: a tensor holds on to its whole graph until it is "
            "detached. If that is not it, tracemalloc shows which line allocates.",
        )
    yield seen._replace(rank=seen.rank if size.point.devices > 1 else None, where=where)
