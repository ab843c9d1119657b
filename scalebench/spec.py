"""What was asked for, and what that became on this machine."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from scalebench import masking

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
Command = Literal["run", "reader", "verify", "import", "comm"]
Task = Literal[
    "probe", "describe", "fit", "smoke", "models",
    "train", "reference", "logged", "reader", "verify", "alone", "comm",
]  # fmt: skip
Scope = Literal["per-device", "total"]
FilesAre = Literal["ranks", "repeats"]
Collective = Literal["all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)

MAX_DEVICES = 4096
MAX_CPU_RANKS = 64
MAX_BATCH = 1 << 20
DEFAULT_REPEATS = 3
SYNTHETIC_JPEG = "synthetic-jpeg"

Batch = Annotated[int, Meta(ge=1, le=MAX_BATCH)]
Seconds = Annotated[float, Meta(gt=0, le=30 * 86400)]


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One field per flag, with its limits. None leaves the choice to scalebench."""

    target: str
    script: tuple[str, ...] = ()
    """A script's own command line, with its placeholders; `target` is then its file or module."""
    cwd: str | None = None
    """Where a script runs."""
    gpus: tuple[Annotated[int, Meta(ge=1, le=MAX_DEVICES)], ...] | None = None
    device_ids: tuple[Annotated[int, Meta(ge=0, le=MAX_DEVICES)], ...] | None = None
    nproc_per_node: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] | None = None
    device: str = "auto"
    backend: str | None = None
    plugin: tuple[str, ...] = ()
    start_method: Literal["forkserver", "spawn"] | None = None

    batch_size: Batch | Literal["max"] | None = None
    global_batch_size: Batch | None = None
    data: str | None = None
    workers: Annotated[int, Meta(ge=0, le=256)] | None = None
    prefetch: Annotated[int, Meta(ge=1, le=64)] = 2
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    options: dict[str, str] = {}

    precision: Precision | None = None
    channels_last: bool | None = None
    compile: bool = False
    grad_accum: Annotated[int, Meta(ge=1, le=4096)] = 1
    sync_bn: bool = False
    strategy: Literal["ddp", "fsdp"] = "ddp"
    bucket_mb: Annotated[float, Meta(gt=0, le=16384)] | None = None
    grad_compression: Literal["fp16", "bf16"] | None = None
    broadcast_buffers: bool = True
    find_unused_parameters: bool = False
    deterministic: bool = False

    steps: Annotated[int, Meta(ge=1, le=10_000_000)] | None = None
    warmup: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    epochs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    repeats: Annotated[int, Meta(ge=1, le=1000)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    explain: bool = True
    time_budget: Seconds = 240
    stall_timeout: Seconds | None = None
    start_timeout: Seconds = 900

    from_log: bool = False
    """`script` is any command, which is measured by what it prints."""
    pattern: str | None = None
    fps_is: Scope | None = None
    files_are: FilesAre | None = None
    series: str | None = None
    decimal: Literal["point", "comma"] | None = None

    nnodes: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] = 1
    join_timeout: Seconds = 120

    collectives: tuple[Collective, ...] = ()
    min_bytes: Annotated[int, Meta(ge=4, le=1 << 36)] | None = None
    max_bytes: Annotated[int, Meta(ge=4, le=1 << 36)] | None = None

    @property
    def file(self) -> tuple[str, str] | None:
        """The path and function of a workload file; None for a built-in model or a script."""
        if self.script:
            return None
        if self.target.endswith(".py"):
            return self.target, "workload"
        path, _, function = self.target.rpartition(":")
        return (path, function) if path.endswith(".py") else None

    @property
    def is_builtin(self) -> bool:
        return not (self.script or self.file or self.collectives)

    @property
    def source(self) -> str | None:
        """The user's file, where there is one."""
        if self.script:
            return None if self.from_log or self.script[0] == "-m" else self.target
        return self.file[0] if self.file else None

    def masked(self) -> "Request":
        options = masking.masked_options(self.options)
        return replace(self, script=masking.masked_words(self.script), options=options)


class Plan(Struct, frozen=True, kw_only=True):
    """The choices that a request left open. They hold at every size, so that only N changes."""

    sizes: tuple[int, ...] = (1,)
    device: str = "cpu"
    backend: str = "gloo"
    device_ids: tuple[int, ...] = ()
    batch_sizes: dict[int, int] = {}
    """Samples per device in one forward pass, by device count."""
    workers: int = 0
    threads: int = 1
    precision: Precision = "fp32"
    data: str | None = None
    options: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    per_node: int | None = None
    """Ranks fill nodes in order, this many to each. None: there is one node."""

    def masked(self) -> "Plan":
        return replace(self, options=masking.masked_options(self.options))

    def node_of(self, rank: int) -> int:
        return rank // self.per_node if self.per_node else 0

    def nodes_for(self, devices: int) -> int:
        return self.node_of(devices - 1) + 1

    def ranks_on(self, node: int, devices: int) -> range:
        each = self.per_node or devices
        return range(node * each, min(devices, (node + 1) * each))

    def on_first_node(self, devices: int) -> int:
        """No node has more."""
        return len(self.ranks_on(0, devices))


class Trial(Struct, frozen=True):
    """One launch of fresh processes."""

    task: Task
    devices: int
    batch_size: int
    repeat: int = 0


class Launch(Struct, frozen=True, kw_only=True):
    """All that the ranks of one trial are told."""

    trial: Trial
    request: Request
    plan: Plan
    folder: str
    allowance_s: float
    """The share of the time budget that default step counts shrink to fit."""
    cwd: str
    environ: dict[str, str | None]
    """Variables to set, or to remove."""
    scratch: str
    """A private folder for the rendezvous file and the FIFOs."""
    node: int = 0
    store: tuple[str, int] | None = None
    """Where rank 0 listens for the others, if they are on several nodes."""

    @property
    def ranks(self) -> range:
        """Those on this node."""
        return self.plan.ranks_on(self.node, self.trial.devices)

    def local(self, rank: int) -> int:
        return rank - self.ranks.start


def round_of_trials(request: Request, plan: Plan, repeat: int) -> list[Trial]:
    """One launch per size, smallest first, and the references that a fixed global batch needs.

    A reference runs one device at a larger size's per-device batch. It tells the cost of the
    smaller batch from the cost of having neighbours.
    """
    trials = []
    for devices in plan.sizes:
        batch_size = plan.batch_sizes[devices]
        trials.append(Trial("logged" if request.from_log else "train", devices, batch_size, repeat))
        if request.explain and request.global_batch_size and devices > 1 and len(plan.sizes) > 1:
            trials.append(Trial("reference", 1, batch_size, repeat))
    return trials


def bus_factor(collective: Collective, devices: int) -> float:
    """How many times the array crosses the slowest link, so that busbw is that link's speed."""
    share = (devices - 1) / devices
    return {"all_reduce": 2 * share, "broadcast": 1.0}.get(collective, share)


def flag(field: str) -> str:
    """The command-line flag of a request field."""
    return "--set" if field == "options" else "--" + field.replace("_", "-")
