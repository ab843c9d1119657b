"""The choices that a request leaves open, made once for all sizes."""

import math
import os
from collections.abc import Sequence

from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.link_model import Network
from scalebench.records import Card, Hardware, Machine, Node
from scalebench.settings import wording
from scalebench.settings.checks import check_divides
from scalebench.settings.declarations import Precision
from scalebench.settings.flag import Command
from scalebench.settings.plan import MAX_CPU_RANKS, Plan
from scalebench.settings.request import Request
from scalebench.sweep.link_choice import network_from
from scalebench.text import humanize
from scalebench.workloads import catalog

FILE_BATCH_SIZE = 32
VERIFY_BATCH_SIZE = 8
MOST_WORKERS = 12
EMULATED_PER_NODE = 8
# The least GiB that a card shows, its class, and its multiple of the catalog's batches. At eight
# times, GPT-2's logits would have more elements than 32-bit kernels can index.
_TIERS = (
    (58, "64 GB or more", 4),
    (29, "32 to 48 GB", 2),
    (14, "16 to 24 GB", 1),
    (0, "under 16 GB", 0.5),
)


def choose(
    request: Request,
    hardware: Hardware,
    machine: Machine,
    command: Command,
    others: Sequence[Node] = (),
) -> Plan:
    """`others` are the nodes after this one. The smallest of all sets what a rank gets."""
    # A script's readers are its ranks, which need their devices.
    readers_only, verifies = command == "reader" and request.job.is_workload, command == "verify"
    on_cpu = hardware.device == "cpu"
    ids, nodes = device_ids(request, hardware), 1 + len(others)
    cores = min([machine.cores, *(node.machine.cores for node in others)])
    cards_each = min([len(ids), *(len(node.hardware.cards) for node in others)])
    network = _network(request, hardware)
    available = nodes * (cards_each or max(1, min(int(cores), 8)))
    if network:
        available = max(network.per_node, 2 * cards_each)
    sizes = _sizes(request, command, available)
    per_node = request.nproc_per_node or cards_each or math.ceil(sizes[-1] / nodes)
    on_node = min(per_node, sizes[-1]) if others else sizes[-1]
    if network:
        # An emulated CPU rank has cores of its own. Accelerators share this host's, a node's worth.
        on_node = 1 if on_cpu else min(sizes[-1], max(cards_each, network.per_node))
    _check(request, hardware, sizes, on_node, cards_each, readers_only, command)

    cards = [card for card in hardware.cards if card.index in ids[:on_node]]
    cards += [card for node in others for card in node.hardware.cards]
    batch_size, notes = _batch_size(request, None if on_cpu else cards, verifies)
    if on_cpu and not verifies:
        notes += _cpu_notes(request, cores, on_node)
    notes += _node_notes([Node(machine, hardware), *others], math.ceil(sizes[-1] / on_node))
    total = request.global_batch_size

    # The largest size decides, since a rank's share of the cores must not change with N.
    cores_each = int(cores // on_node)
    omp = machine.environ.get("OMP_NUM_THREADS", "")
    threads = int(omp) if omp.isdecimal() else cores_each if on_cpu else 1
    # CPU ranks compute on the cores that workers would take.
    workers = 0 if on_cpu else max(1, min(cores_each - 1, MOST_WORKERS))
    if verifies:
        workers = 2  # The fewest among which draws can be equal.
    return Plan(
        sizes=sizes,
        device=hardware.device,
        backend=hardware.backend,
        device_ids=ids,
        batch_sizes={n: total // (n * request.grad_accum) if total else batch_size for n in sizes},
        workers=workers if request.workers is None else request.workers,
        threads=request.threads or max(1, threads),
        precision=_precision(request, hardware, verifies),
        data=request.data,
        options=options(request, hardware),
        notes=notes,
        per_node=per_node if others else None,
        network=network,
    )


def _network(request: Request, hardware: Hardware) -> Network | None:
    if request.emulate is None:
        return None
    if hardware.device not in ("cpu", "cuda"):
        message = f"--emulate needs torch's sleep kernel, which {hardware.device} lacks."
        raise UsageError(message, "Measure the sizes at hand, and use `scalebench predict`.")
    per_node, flags = (
        request.nproc_per_node or EMULATED_PER_NODE,
        ("--emulate", "--emulate-between"),
    )
    return network_from(request.emulate, request.emulate_between, per_node, flags)


def _or_emulate(request: Request, command: Command) -> str:
    job = request.job
    if command != "run" or job.kind == "command" or request.nnodes > 1:
        return ""
    emulated = replace(request.masked(), emulate="nvswitch-h100")
    line = wording.whole_command("run", emulated, emulated.job)
    return f" Or emulate the others, naming the link that they would have: {line}"


def _batch_size(
    request: Request, cards: Sequence[Card] | None, verifies: bool
) -> tuple[int, tuple[str, ...]]:
    """Per device, with a note if the cards chose it. `cards` is None for CPU ranks."""
    if isinstance(request.batch_size, int):
        return request.batch_size, ()
    if request.job.kind != "built-in":
        # To verify a workload, one device must hold the whole global batch.
        return VERIFY_BATCH_SIZE if verifies and request.job.is_workload else FILE_BATCH_SIZE, ()
    entry = catalog.lookup(request.job.target)
    if verifies or cards is None:
        return entry.cpu_batch_size, ()
    batch_size, notes = _batch_for(cards, entry.batch_size)
    return batch_size, () if request.batch_size or request.global_batch_size else notes


def _batch_for(cards: Sequence[Card], listed: int) -> tuple[int, tuple[str, ...]]:
    """By the smallest card's memory. The tiers are few, so that most runs can be compared."""
    sizes = [card.memory_bytes for card in cards if card.memory_bytes]
    if not sizes:
        return listed, ()
    _, tier, times = next(each for each in _TIERS if min(sizes) >= each[0] * 2**30)
    batch = int(listed * times)
    return batch, (f"The batch of {batch} is the default for cards of {tier}; -b sets another.",)


def script_batch_size(request: Request, devices: int) -> int:
    """What {batch} stands for, before there is a plan."""
    if request.global_batch_size:
        return request.global_batch_size // (devices * request.grad_accum)
    return request.batch_size if isinstance(request.batch_size, int) else FILE_BATCH_SIZE


def options(request: Request, hardware: Hardware) -> dict[str, str]:
    if request.job.kind != "built-in":
        return dict(request.options)
    entry = catalog.lookup(request.job.target)
    smaller = entry.cpu_options if hardware.device == "cpu" else {}
    return {**entry.options, **smaller, **request.options}


def uuids_in_use(hardware: Hardware, plan: Plan, devices: int, node: int = 0) -> list[str]:
    uuids = {card.index: card.uuid for card in hardware.cards if plan.device != "cpu"}
    used = plan.device_ids[: len(plan.ranks_on(node, devices))]
    return [uuid for index in used if (uuid := uuids.get(index))]


def _sizes(request: Request, command: Command, available: int) -> tuple[int, ...]:
    sizes = request.gpus or _doubling((request.nproc_per_node or 0) * request.nnodes or available)
    if command in ("verify", "comm") and sizes == (1,):
        what = "compares several devices with one" if command == "verify" else "needs two devices"
        remedy = "Use --gpus 2 or more; with --device cpu that needs no second card."
        raise UsageError(f"{command} {what}.", remedy)
    if command == "comm":
        return tuple(devices for devices in sizes if devices > 1)
    return sizes if command == "run" else sizes[-1:]


def _doubling(most: int) -> tuple[int, ...]:
    return tuple(sorted({*(2**power for power in range(most.bit_length())), most}))


def device_ids(request: Request, hardware: Hardware) -> tuple[int, ...]:
    present = tuple(card.index for card in hardware.cards)
    if request.device_ids and hardware.device == "cpu":
        message = "--device-ids chooses among accelerators, and this run has only CPU ranks."
        raise UsageError(message, "Drop --device-ids.")
    if absent := set(request.device_ids or ()) - set(present):
        raise UsageError(
            f"There is no {hardware.device} device {min(absent)}.",
            f"Choose --device-ids from {humanize.series(present)}: they count the visible devices.",
        )
    return request.device_ids or present


def _check(
    request: Request,
    hardware: Hardware,
    sizes: tuple[int, ...],
    on_node: int,
    devices: int,
    readers_only: bool,
    command: Command,
) -> None:
    if hardware.device == "cpu" or readers_only:
        if on_node > MAX_CPU_RANKS:
            message = f"{on_node} CPU ranks are too many: the limit is {MAX_CPU_RANKS}."
            raise UsageError(message, f"Ask for fewer with --gpus.{_or_emulate(request, command)}")
    elif not request.emulate and (on_node > devices or sizes[-1] > devices * request.nnodes):
        where = f" on each of {request.nnodes} nodes" if request.nnodes > 1 else ""
        possible = ",".join(map(str, _doubling(devices * request.nnodes)))
        remedy = f"Use --gpus {possible}, or make more visible."
        if "SLURM_JOB_ID" in os.environ:
            remedy += " Give srun --ntasks-per-node=1, so that its one task sees a node's devices."
        remedy += _or_emulate(request, command)
        raise UsageError(
            f"--gpus asks for {sizes[-1]} devices, and only {devices} can be seen{where}.", remedy
        )
    if request.sync_bn and hardware.device == "cpu":
        message = "torch's SyncBatchNorm does not run on CPU ranks."
        raise UsageError(message, "Drop --sync-bn, or run on an accelerator.")
    if request.cuda_graphs and hardware.device != "cuda":
        message = f"--cuda-graphs needs a CUDA device, and this run is on {hardware.device}."
        raise UsageError(message, "Use --compile in its place.")
    check_divides(request, sizes)


def _precision(request: Request, hardware: Hardware, exact: bool) -> Precision:
    if request.precision == "bf16" and not hardware.bf16:
        raise UsageError("This device has no native bf16.", "Use --precision fp16.")
    if request.precision == "tf32" and hardware.device != "cuda":
        raise UsageError(f"tf32 does not exist on {hardware.device}.", "Use --precision fp32.")
    mixed: Precision = "bf16" if hardware.bf16 else "fp16"
    return request.precision or ("fp32" if exact or hardware.device == "cpu" else mixed)


def _node_notes(nodes: Sequence[Node], used: int) -> tuple[str, ...]:
    notes = []
    if used < len(nodes):
        notes.append(f"No size needs more than {used} of the {len(nodes)} nodes.")
    kinds = {card.name for node in nodes for card in node.hardware.cards if card.name}
    if len(nodes) > 1 and len(kinds) > 1:
        notes.append(f"The nodes' cards differ ({humanize.series(sorted(kinds))}).")
    return tuple(notes)


def _cpu_notes(request: Request, cores: float, ranks: int) -> tuple[str, ...]:
    why = "No accelerator was found, so these" if request.device == "auto" else "These"
    note = f"{why} are CPU figures: they say nothing about GPUs."
    if ranks > cores:
        note += f" Up to {ranks} ranks share {humanize.count(cores, 'core')}."
    if shrunk := _shrunk_for_cpu(request):
        note += f" To finish in minutes, scalebench chose {humanize.series(shrunk)}."
    return (note,)


def _shrunk_for_cpu(request: Request) -> list[str]:
    """The defaults of a built-in model that are smaller on CPU ranks, in words."""
    if request.job.kind != "built-in":
        return []
    entry, shrunk = catalog.lookup(request.job.target), []
    if not (request.batch_size or request.global_batch_size):
        shrunk.append(f"batch {entry.cpu_batch_size} (not {entry.batch_size})")
    for key, usual in entry.options.items():
        if key not in request.options and entry.cpu_options.get(key, usual) != usual:
            shrunk.append(f"{key}={entry.cpu_options[key]} (not {usual})")
    return shrunk
