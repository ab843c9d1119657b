"""--batch-size max: finds the largest batch that fits by trying, in fresh processes each time."""

from collections.abc import Callable

from msgspec.structs import replace

from scalebench.analysis.failures import verdict
from scalebench.errors import UsageError
from scalebench.launch.agent import Agent
from scalebench.launch.supervisor import supervise
from scalebench.probes import host
from scalebench.progress import Progress, Tick
from scalebench.protection.guard import Guard
from scalebench.records import Built, Finished, Started
from scalebench.settings.declarations import MAX_BATCH
from scalebench.settings.plan import Plan, Trial, variant
from scalebench.settings.request import Request
from scalebench.text import humanize

# Batch norm cannot train on one sample, so the search tries 1 only when 2 is too much.
_FIRST = 2
_SECOND = 16
_CARD_SHARES = (0.9, 1.0, 0.8)
# A small batch's peak may be the optimizer's, which says little of a large one's.
_MOST_GROWTH = 32
_HOST_SHARE = 0.8
_STEPS_IN_BUDGET = 60


def largest(fits: Callable[[int], bool], most: int, guesses: Callable[[], list[int]] = list) -> int:
    """0 if nothing fits. Above 64 it stops within a thirty-second.

    It tries the first of the `guesses` that would tell something, or else doubles or bisects.
    """
    good, bad = 0, most + 1
    size = min(_FIRST, most)
    while True:
        if fits(size):
            good = size
        else:
            bad = size
        enough = good // 32 if good > 64 else 1
        if bad - good <= enough:
            return good
        halfway = min(2 * good, most) if bad > most else (good + bad) // 2
        size = next((each for each in guesses() if good + enough < each < bad - enough), halfway)


def guesses_from(peaks: dict[int, int], card_bytes: int) -> list[int]:
    """Peak memory grows in a line with the batch. The context and the allocator need some too."""
    if len(peaks) < 2:
        return [_SECOND]
    (low, low_bytes), (high, high_bytes) = sorted(peaks.items())[-2:]
    per_sample = max(1.0, (high_bytes - low_bytes) / (high - low))
    batches = (high + (share * card_bytes - high_bytes) / per_sample for share in _CARD_SHARES)
    return [min(int(batch), _MOST_GROWTH * high) for batch in batches]


def with_largest_batch(
    agent: Agent,
    request: Request,
    plan: Plan,
    built: Built,
    progress: Progress,
    guard: Guard | None,
) -> Plan:
    devices = plan.sizes[-1]
    # Under DDP the largest size needs most, for its buffers; under FSDP, the smallest.
    hungriest = plan.sizes[0] if request.strategy == "fsdp" else devices
    hungriest = plan.on_one_node(hungriest)
    samples = built.loader.samples if built.loader.kind == "map" else None
    most = min(MAX_BATCH, (samples or MAX_BATCH * devices) // (devices * request.grad_accum))
    limit = "the dataset holds no larger global batch" if samples else "that is the limit"
    room_bytes = _HOST_SHARE * host.free_memory_bytes() / plan.on_first_node(devices)
    refusal: tuple[int, str] | None = None
    peaks: dict[int, int] = {}
    card_bytes = 0

    def fits(batch: int) -> bool:
        nonlocal limit, refusal, card_bytes
        if refusal and batch > refusal[0]:
            limit = refusal[1]
            return False
        progress(Tick(f"trying a batch of {batch}"))
        trial = Trial("fit", hungriest, variant=variant(batch_size=batch))
        data = supervise(agent, trial, request, plan, guard=guard)
        if failure := verdict(data, request):
            if failure.kind != "out-of-memory" and (batch == _FIRST or failure.kind == "hang"):
                message = f"A trial at a batch of {batch} failed. {failure.message}"
                raise UsageError(message, "Run with a given --batch-size for the details.")
            limit = f"a batch of {batch} failed ({failure.message})"
            return False
        peak_bytes = data.ranks[0].all(Finished)[0].peak_memory_bytes or 0
        if (card := data.ranks[0].all(Started)[0].card) and card.memory_bytes and peak_bytes:
            peaks[batch], card_bytes = peak_bytes, card.memory_bytes
        # A host does not refuse memory: it swaps, or kills whatever it likes. So stop short.
        if plan.device == "cpu":
            if 2 * peak_bytes > room_bytes:
                refusal = batch, "twice as much might exhaust the host's memory"
            elif 2 * data.ranks[0].steps["wall_s"][-1] > request.time_budget / _STEPS_IN_BUDGET:
                refusal = batch, "larger steps would not fit the time budget"
        return True

    batch = largest(fits, most, lambda: guesses_from(peaks, card_bytes) if peaks else [])
    if not batch:
        message = f"Not even a batch of 1 fits on {humanize.devices(devices)}."
        raise UsageError(message, "Try --precision bf16, --strategy fsdp or a smaller input.")
    note = f"--batch-size max chose {batch}: {limit}."
    return replace(plan, batch_sizes=dict.fromkeys(plan.sizes, batch), notes=(*plan.notes, note))
