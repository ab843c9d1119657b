"""The choices that a request leaves open, made once for all sizes."""

from scalebench import words
from scalebench.errors import UsageError
from scalebench.records import Hardware, Machine
from scalebench.request import check_divides
from scalebench.spec import MAX_CPU_RANKS, Command, Plan, Precision, Request
from scalebench.workloads import catalog

FILE_BATCH_SIZE = 32
VERIFY_BATCH_SIZE = 8
MOST_WORKERS = 12


def choose(request: Request, hardware: Hardware, machine: Machine, command: Command) -> Plan:
    readers_only, verifies = command == "reader", command == "verify"
    on_cpu = hardware.device == "cpu"
    device_ids = _device_ids(request, hardware)
    available = len(device_ids) or max(1, min(int(machine.cores), 8))
    sizes = request.gpus or _doubling(request.nproc_per_node or available)
    if command != "run":
        sizes = sizes[-1:]
    if verifies and sizes == (1,):
        remedy = "Use --gpus 2 or more; with --device cpu that needs no second card."
        raise UsageError("verify compares several devices with one.", remedy)
    _check(request, hardware, sizes, len(device_ids), readers_only)

    entry = catalog.lookup(request.target) if request.is_builtin else None
    options, smaller = dict(request.options), {}
    batch_size = FILE_BATCH_SIZE
    if entry:
        batch_size = entry.cpu_batch_size if on_cpu else entry.batch_size
        smaller = {k: v for k, v in entry.cpu_options.items() if on_cpu and k not in options}
        options = {**entry.options, **smaller, **options}
    shrunk = [
        f"{key}={value} (not {entry.options[key]})" for key, value in smaller.items() if entry
    ]
    if entry and on_cpu and not (request.batch_size or request.global_batch_size):
        shrunk.insert(0, f"batch {batch_size} (not {entry.batch_size})")
    if verifies and not request.script:
        # One device must hold the whole global batch.
        batch_size = entry.cpu_batch_size if entry else VERIFY_BATCH_SIZE
    if isinstance(request.batch_size, int):
        batch_size = request.batch_size
    total = request.global_batch_size

    # The largest size decides, since a rank's share of the cores must not change with N.
    cores_each = int(machine.cores // sizes[-1])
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
        device_ids=device_ids,
        batch_sizes={n: total // (n * request.grad_accum) if total else batch_size for n in sizes},
        workers=workers if request.workers is None else request.workers,
        threads=request.threads or max(1, threads),
        precision=_precision(request, hardware, verifies),
        data=request.data,
        options=options,
        notes=_cpu_notes(request, machine, sizes[-1], shrunk) if on_cpu and not verifies else (),
    )


def _doubling(most: int) -> tuple[int, ...]:
    return tuple(sorted({*(2**power for power in range(most.bit_length())), most}))


def _device_ids(request: Request, hardware: Hardware) -> tuple[int, ...]:
    present = tuple(card.index for card in hardware.cards)
    if request.device_ids and hardware.device == "cpu":
        message = "--device-ids chooses among accelerators, and this run has only CPU ranks."
        raise UsageError(message, "Drop --device-ids.")
    for index in set(request.device_ids or ()) - set(present):
        raise UsageError(
            f"There is no {hardware.device} device {index}.",
            f"Choose --device-ids from {words.series(present)}: they count the visible devices.",
        )
    return request.device_ids or present


def _check(
    request: Request, hardware: Hardware, sizes: tuple[int, ...], devices: int, readers_only: bool
) -> None:
    if hardware.device == "cpu" or readers_only:
        if sizes[-1] > MAX_CPU_RANKS:
            message = f"{sizes[-1]} CPU ranks are too many: the limit is {MAX_CPU_RANKS}."
            raise UsageError(message, "Ask for fewer with --gpus.")
    elif sizes[-1] > devices:
        raise UsageError(
            f"--gpus asks for {sizes[-1]} devices, and only {devices} can be seen.",
            f"Use --gpus {','.join(map(str, _doubling(devices)))}, or make more visible.",
        )
    if request.sync_bn and hardware.device == "cpu":
        message = "torch's SyncBatchNorm does not run on CPU ranks."
        raise UsageError(message, "Drop --sync-bn, or run on an accelerator.")
    check_divides(request, sizes)


def _precision(request: Request, hardware: Hardware, exact: bool) -> Precision:
    if request.precision == "bf16" and not hardware.bf16:
        raise UsageError("This device has no native bf16.", "Use --precision fp16.")
    if request.precision == "tf32" and hardware.device != "cuda":
        raise UsageError(f"tf32 does not exist on {hardware.device}.", "Use --precision fp32.")
    mixed: Precision = "bf16" if hardware.bf16 else "fp16"
    return request.precision or ("fp32" if exact or hardware.device == "cpu" else mixed)


def _cpu_notes(
    request: Request, machine: Machine, ranks: int, shrunk: list[str]
) -> tuple[str, ...]:
    why = "No accelerator was found, so these" if request.device == "auto" else "These"
    note = f"{why} are CPU figures: they say nothing about GPUs."
    if ranks > machine.cores:
        note += f" Up to {ranks} ranks share {words.count(machine.cores, 'core')}."
    if shrunk:
        note += f" To finish in minutes, scalebench chose {words.series(shrunk)}."
    return (note,)
