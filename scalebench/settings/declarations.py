"""Every setting, declared once.

The command line's options, the keys of a config file, the Python API's arguments, the checks on
resuming and on joining nodes, `compare`'s differences and a report's lines all derive from here.
"""

from typing import Annotated, Literal, get_args, get_type_hints

from msgspec import Meta, Struct

from scalebench.settings import parsing
from scalebench.settings.flag import Argument, Call, Command, Flag
from scalebench.settings.job import WORKLOADS, JobKind

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
Alteration = Literal["batch", "precision", "compression"]
Scope = Literal["per-device", "total"]
FilesAre = Literal["ranks", "repeats"]
Collective = Literal["all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)
TimedCollective = Literal[Collective, "sendrecv", "scatter", "gather", "reduce"]
"""With those that only nccl-tests times."""
TIMED_COLLECTIVES: tuple[TimedCollective, ...] = get_args(TimedCollective)

MAX_DEVICES = 4096
MAX_BATCH = 1 << 20
DEFAULT_REPEATS = 3
LONGEST_S = 30 * 86400

_Devices = Annotated[int, Meta(ge=1, le=MAX_DEVICES)]
_Batch = Annotated[int, Meta(ge=1, le=MAX_BATCH)]
_Seconds = Annotated[float, Meta(gt=0, le=LONGEST_S)]
_Bytes = Annotated[int, Meta(ge=4, le=1 << 36)]

_TIMING: tuple[Command, ...] = ("run", "tune")
_TRAINING: tuple[Command, ...] = (*_TIMING, "reader", "verify")
_LAUNCHING: tuple[Command, ...] = (*_TRAINING, "comm")
_TRAINED: tuple[JobKind, ...] = (*WORKLOADS, "script")
_HOOKED: tuple[JobKind, ...] = (*_TRAINED, "collectives")
_SCORED: tuple[JobKind, ...] = (*WORKLOADS, "script")
_LOGGED: tuple[JobKind, ...] = ("command", "logs")
_DDP: Call = "DistributedDataParallel"


# fmt: off
class Settings(Struct, frozen=True, kw_only=True):
    """In the order of each group of --help. None leaves the choice to scalebench."""

    gpus: Annotated[tuple[_Devices, ...] | None, Flag(
        "Device counts. Default: 1, 2, 4... up to all.", "1,4,8", group="job",
        commands=(*_LAUNCHING, "predict"), alters="sampling", parse=parsing.device_counts,
        help_in={
            "tune": "How many devices to tune for. Default: all.",
            "reader": "How many readers run at once. Default: one per device.",
            "verify": "How many devices to compare with one. Default: all.",
            "comm": "Device counts. Default: 2, 4... up to all.",
            "predict": "Device counts. Default: three doublings beyond the run.",
        },
    )] = None
    batch_size: Annotated[_Batch | Literal["max"] | None, Flag(
        "The batch per device; the global batch grows. `run` also takes max.", "N",
        commands=(*_TRAINING, "import", "predict", "watch"), alters="work", observed=True,
        spellings=("-b", "--batch-size"), excludes="global_batch_size", group="job",
        in_torch=Argument("DataLoader", "batch_size"), noun="the batch per device",
        help_in={
            "watch": "Per device, if the samples cannot be counted without it.",
            "import": "Per device, where the file does not say.",
            "predict": "What if the batch per device were this?",
        },
    )] = None
    global_batch_size: Annotated[_Batch | None, Flag(
        "The batch of all devices together, the same at every size.", "N",
        commands=(*_TRAINING, "import", "predict", "watch"), alters="work", observed=True,
        noun="the global batch", group="job",
        help_in={
            "watch": "Or the samples of one update, on all devices.",
            "import": "The same at every size, where the file does not say.",
            "predict": "What if the global batch stayed at this?",
        },
    )] = None
    data: Annotated[str | None, Flag(
        "Real data, or synthetic-jpeg. Default: synthetic.", "PATH", group="job",
        commands=_TRAINING, jobs=WORKLOADS, alters="work", observed=True, parse=parsing.data_path,
    )] = None
    workers: Annotated[Annotated[int, Meta(ge=0, le=256)] | None, Flag(
        "Loader workers per rank.", "N", spellings=("-j", "--workers"),
        commands=_TRAINING, jobs=_TRAINED, alters="speed", observed=True, group="loader",
        in_torch=Argument("DataLoader", "num_workers"), noun="the number of reader workers",
    )] = None
    prefetch: Annotated[int, Meta(ge=1, le=64), Flag(
        "Batches ahead per worker. Default: 2.", "N",
        commands=_TRAINING, jobs=_TRAINED, alters="speed", label="prefetch {}", group="loader",
        in_torch=Argument("DataLoader", "prefetch_factor"), noun="the batches read ahead",
    )] = 2
    persistent_workers: Annotated[bool | None, Flag(
        "Keep workers between epochs. Default: on, or as your loader says.",
        commands=_TIMING, jobs=_TRAINED, alters="speed", group="loader",
        in_torch=Argument("DataLoader", "persistent_workers"), noun="persistent workers",
    )] = None
    pin_memory: Annotated[bool | None, Flag(
        "Pin batches. Default: on, or as your loader says.",
        commands=_TIMING, jobs=_TRAINED, alters="speed", group="loader",
        in_torch=Argument("DataLoader", "pin_memory"), noun="pinned memory",
    )] = None
    worker_threads: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, Flag(
        "Compute threads per loader worker.", "N", commands=_TIMING, jobs=_TRAINED, alters="speed",
        in_torch="worker_init_fn=lambda _: torch.set_num_threads({})", group="loader",
        noun="the number of threads per worker",
    )] = None
    options: Annotated[dict[str, str], Flag(
        "A workload's option.", "KEY=VALUE", spellings=("--set",), parse=parsing.key_values,
        commands=_TRAINING, jobs=WORKLOADS, alters="work", observed=True, is_repeated=True,
        group="job",
    )] = {}
    precision: Annotated[Precision | None, Flag(
        "The type to compute in. Default: mixed; on CPU, fp32.", group="step",
        commands=_TRAINING, jobs=WORKLOADS, alters="work", observed=True, noun="the precision",
        in_torch={
            "tf32": 'torch.set_float32_matmul_precision("high")',
            "bf16": "torch.autocast(device.type, dtype=torch.bfloat16)",
            "fp16": "torch.autocast(device.type, dtype=torch.float16)",
        },
    )] = None
    threads: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, Flag(
        "Compute threads per rank.", "N", commands=_TRAINING, alters="speed", observed=True,
        in_torch="torch.set_num_threads({})", noun="the number of compute threads", group="step",
    )] = None
    cpu_affinity: Annotated[Literal["split", "all"] | None, Flag(
        "Give each rank and its workers a share of the cores, or all of them.",
        commands=_TIMING, jobs=_TRAINED, alters="speed", noun="the CPU affinity", group="step",
        in_torch={
            "split": "os.sched_setaffinity(0, this_ranks_share_of_the_cores)",
            "all": "worker_init_fn=lambda _: os.sched_setaffinity(0, range(os.cpu_count()))",
        },
    )] = None
    gc_freeze: Annotated[bool, Flag(
        "Call gc.freeze() after the first step.", commands=_TIMING, jobs=_TRAINED, alters="speed",
        group="step",
        in_torch="gc.freeze()  # after the first step", noun="freezing Python's collector",
    )] = False
    gc_threshold: Annotated[Annotated[int, Meta(ge=1, le=10**9)] | None, Flag(
        "Allocations between Python's garbage collections.", "N",
        commands=_TIMING, jobs=_TRAINED, alters="speed", group="step",
        in_torch="gc.set_threshold({})", noun="the threshold of Python's collector",
    )] = None
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1), Flag(
        "The random seed. Default: 0.", "N",
        commands=_TRAINING, jobs=WORKLOADS, alters="sampling", group="job",
    )] = 0

    device_ids: Annotated[tuple[Annotated[int, Meta(ge=0, le=MAX_DEVICES)], ...] | None, Flag(
        "Which devices to use.", "4,5,6,7", parse=parsing.device_ids,
        commands=_LAUNCHING, alters="speed", observed=True, each_nodes_own=True, group="devices",
    )] = None
    device: Annotated[str, Flag(
        "auto, cpu, cuda, xpu, npu, gcu...", "KIND", parse=parsing.lower_case,
        commands=(*_LAUNCHING, "doctor"), alters="speed", observed=True, group="devices",
    )] = "auto"
    backend: Annotated[str | None, Flag(
        "The backend of torch.distributed. Default: the device's own.", "NAME",
        parse=parsing.lower_case, alters="speed", group="devices",
        commands=(*_LAUNCHING, "doctor"), jobs=(*WORKLOADS, "collectives"), observed=True,
    )] = None
    plugin: Annotated[tuple[str, ...], Flag(
        "Import a vendor's plug-in first.", "MODULE", parse=parsing.one_or_several,
        is_repeated=True,
        commands=(*_LAUNCHING, "doctor"), jobs=_HOOKED, alters="speed", group="devices",
    )] = ()

    emulate: Annotated[str | None, Flag(
        "Emulate the sizes beyond the visible devices, on this link: a preset such as "
        "nvswitch-h100, a speed such as 10Gbit, a `comm` run or an nccl-tests output.", "LINK",
        commands=_TIMING, jobs=(*WORKLOADS, "script"), alters="speed", label="emulated on {}",
        group="emulation",
    )] = None
    emulate_between: Annotated[str | None, Flag(
        "The link between emulated nodes.", "LINK", label="{} between nodes",
        commands=_TIMING, jobs=(*WORKLOADS, "script"), alters="speed", group="emulation",
    )] = None
    price: Annotated[float | None, Flag(
        "Per device-hour, for the cost at each size.", "1.80",
        commands=("run", "predict"), alters="waiting",
        parse=lambda given, flag: parsing.positive(given, flag, "1.80"), group="output",
    )] = None

    collectives: Annotated[tuple[Collective, ...], Flag(
        f"Of {', '.join(COLLECTIVES)}. Default: all.", "NAMES", parse=parsing.names_of(COLLECTIVES),
        commands=("comm",), alters="sampling", group="job",
    )] = ()
    min_bytes: Annotated[_Bytes | None, Flag(
        "The smallest message. Default: 64.", "SIZE", parse=parsing.size_bytes,
        commands=("comm",), alters="sampling", group="job",
    )] = None
    max_bytes: Annotated[_Bytes | None, Flag(
        "The largest. Default: 256M; on CPU, 16M.", "SIZE", parse=parsing.size_bytes,
        commands=("comm",), alters="sampling", group="job",
    )] = None

    steps: Annotated[Annotated[int, Meta(ge=1, le=10_000_000)] | None, Flag(
        "Measured steps per window.", "N",
        commands=(*_TIMING, "comm", "verify"), alters="sampling", excludes="epochs", group="length",
        help_in={
            "comm": "Timed calls per size. Default: by their length.",
            "verify": "Updates to follow your code for. Default: 200, or fewer if they are slow.",
        },
    )] = None
    warmup: Annotated[Annotated[int, Meta(ge=0, le=1_000_000)] | None, Flag(
        "Steps left out first. Default: until steady.", "N",
        commands=(*_TIMING, "comm", "import", "watch"), alters="sampling", group="length",
        help_in={
            "comm": "Calls left out first. Default: 1.",
            "watch": "Steps that count as start-up. Default: 1.",
        },
    )] = None
    epochs: Annotated[Annotated[int, Meta(ge=1, le=10_000)] | None, Flag(
        "Measure whole passes, in place of --steps.", "N",
        commands=_TIMING, jobs=_HOOKED, alters="sampling", group="length",
    )] = None
    repeats: Annotated[Annotated[int, Meta(ge=1, le=1000)] | None, Flag(
        f"Launches per size. Default: {DEFAULT_REPEATS} if time allows.", "N",
        commands=(*_TIMING, "comm"), alters="sampling", group="length",
        help_in={
            "comm": "Launches per device count. Default: 1.",
            "tune": "Pairs of launches that prove the gain. Default: 5 if time allows.",
        },
    )] = None
    allow: Annotated[tuple[Alteration, ...], Flag(
        "Also try changes that alter training.", ",".join(get_args(Alteration)), group="job",
        parse=parsing.names_of(get_args(Alteration)), commands=("tune",), alters="sampling",
    )] = ()
    explain: Annotated[bool, Flag(
        "Split lost linearity by experiment. Default: on; off for scripts.",
        commands=("run",), jobs=_HOOKED, alters="sampling", group="causes",
    )] = True

    target_accuracy: Annotated[Annotated[float, Meta(gt=0, le=100)] | None, Flag(
        "Train until the validation score is this high.", "0.9",
        commands=("run",), jobs=_SCORED, alters="work", excludes="target_loss", group="target",
    )] = None
    target_loss: Annotated[Annotated[float, Meta(gt=0, le=1_000_000)] | None, Flag(
        "Train until the validation loss is this low.", "X",
        commands=("run",), jobs=_SCORED, alters="work", group="target",
    )] = None
    max_epochs: Annotated[Annotated[int, Meta(ge=1, le=100_000)] | None, Flag(
        "When to give up on the target. Default: 100.", "N",
        commands=("run",), jobs=_SCORED, alters="work", group="target",
    )] = None
    lr_scaling: Annotated[Literal["none", "sqrt", "linear"], Flag(
        "Raise the learning rate with the global batch. Default: none.",
        commands=("run",), jobs=WORKLOADS, alters="work", group="target",
    )] = "none"
    validate_every: Annotated[Annotated[int, Meta(ge=1, le=10**12)] | None, Flag(
        "Validate this often, besides after each epoch.", "SAMPLES",
        commands=("run",), jobs=WORKLOADS, alters="sampling", group="target",
    )] = None
    metric: Annotated[str | None, Flag(
        "The line with a script's score, in a group named value.", "REGEX",
        commands=("run",), jobs=("script",), alters="sampling", group="target",
    )] = None
    profile: Annotated[bool, Flag(
        "Add a short torch.profiler window after the measured ones.",
        commands=("run",), jobs=(*WORKLOADS, "script"), alters="sampling", group="causes",
    )] = False

    compile: Annotated[bool, Flag(
        "Use torch.compile.", commands=_TIMING, jobs=WORKLOADS, alters="speed", label="compiled",
        in_torch="model = torch.compile(model)", noun="graph compilation", group="step",
    )] = False
    cuda_graphs: Annotated[bool, Flag(
        "Compile the model and replay it as CUDA graphs.", label="CUDA graphs",
        commands=_TIMING, jobs=WORKLOADS, alters="speed", ddp_only=True, group="step",
        in_torch='model = torch.compile(model, mode="reduce-overhead")', noun="CUDA graphs",
    )] = False
    grad_accum: Annotated[int, Meta(ge=1, le=4096), Flag(
        "Batches per optimizer update.", "N",
        commands=(*_TIMING, "verify", "predict", "watch"), alters="work", observed=True,
        noun="the number of batches accumulated per update", group="job",
        help_in={"predict": "What if an update took this many batches?"},
    )] = 1
    sync_bn: Annotated[bool, Flag(
        "Use SyncBatchNorm.",
        commands=(*_TIMING, "verify"), jobs=WORKLOADS, alters="work", observed=True, group="step",
        in_torch="nn.SyncBatchNorm.convert_sync_batchnorm(model)", noun="SyncBatchNorm",
    )] = False
    strategy: Annotated[Literal["ddp", "fsdp"], Flag(
        "How the model is parallelised. Default: ddp.",
        commands=(*_TIMING, "verify"), jobs=WORKLOADS, alters="speed", label="{}",
        in_torch={"ddp": "DistributedDataParallel(model)", "fsdp": "fully_shard(model)"},
        noun="the parallel strategy", group="gradients",
    )] = "ddp"
    find_unused_parameters: Annotated[bool, Flag(
        "For models that skip parameters.", label="find unused parameters", group="gradients",
        commands=(*_TIMING, "verify"), jobs=WORKLOADS, alters="speed", ddp_only=True,
        in_torch=Argument(_DDP, "find_unused_parameters"), noun="the search for unused parameters",
    )] = False
    no_find_unused_parameters: Annotated[bool, Flag(
        "Turn that off in a script's DDP.", commands=_TIMING, jobs=("script",), alters="speed",
        group="gradients",
    )] = False
    no_sync: Annotated[bool, Flag(
        "Exchange a script's gradients once per update.", group="gradients",
        commands=_TIMING, jobs=("script",), alters="speed", noun="local accumulation",
        in_torch="with model.no_sync():  # around all but an update's last batch",
    )] = False
    bucket_views: Annotated[bool | None, Flag(
        "A script's gradients as views of DDP's buckets.",
        commands=_TIMING, jobs=("script",), alters="speed", group="gradients",
        in_torch=Argument(_DDP, "gradient_as_bucket_view"), noun="bucket views",
    )] = None
    bucket_mb: Annotated[Annotated[float, Meta(gt=0, le=16384)] | None, Flag(
        "DDP's bucket size.", "MIB", label="{} MiB buckets",
        in_torch=Argument(_DDP, "bucket_cap_mb"), noun="the MiB in a bucket of gradients",
        commands=_TIMING, jobs=_TRAINED, alters="speed", ddp_only=True, group="gradients",
    )] = None
    grad_compression: Annotated[Literal["fp16", "bf16"] | None, Flag(
        "Send gradients in 16 bits.", label="{} gradients", noun="the type of gradients sent",
        in_torch="model.register_comm_hook(None, default_hooks.{}_compress_hook)",
        commands=_TIMING, jobs=_TRAINED, alters="speed", ddp_only=True, group="gradients",
    )] = None
    broadcast_buffers: Annotated[bool, Flag(
        "DDP's broadcast of buffers. Default: on.", label="no buffer broadcast",
        in_torch=Argument(_DDP, "broadcast_buffers"), noun="the broadcast of buffers",
        commands=_TIMING, jobs=_TRAINED, alters="speed", ddp_only=True, group="gradients",
    )] = True
    channels_last: Annotated[bool | None, Flag(
        "The memory format. Default: as the workload says.", noun="the channels-last layout",
        in_torch="model.to(memory_format=torch.channels_last)", group="step",
        commands=_TIMING, jobs=WORKLOADS, alters="speed", ddp_only=True, observed=True,
    )] = None
    deterministic: Annotated[bool, Flag(
        "Deterministic kernels; no autotuning.", label="deterministic",
        in_torch="torch.use_deterministic_algorithms({})", noun="deterministic kernels",
        commands=_TIMING, jobs=WORKLOADS, alters="speed", group="step",
    )] = False

    pattern: Annotated[str | None, Flag(
        "A step line in any other format, with a group named step_s, step_ms or fps.", "REGEX",
        commands=("run", "import"), jobs=_LOGGED, alters="sampling", group="logs",
    )] = None
    line_times: Annotated[Literal["interval", "one-step", "running-mean"] | None, Flag(
        "What a --pattern line times. Default: the steps since the line before.",
        commands=("run", "import"), jobs=_LOGGED, alters="sampling", group="logs",
    )] = None
    scaling: Annotated[Literal["weak", "strong"] | None, Flag(
        "With no batch size: weak if it is the same per device, strong if the global one is.",
        commands=("run", "import"), jobs=_LOGGED, alters="sampling", group="logs",
    )] = None
    resumed_at: Annotated[Annotated[int, Meta(ge=0)] | None, Flag(
        "Where a Hugging Face Trainer's run was resumed, if its log does not say.", "STEP",
        commands=("import",), alters="sampling", group="logs",
    )] = None
    fps_is: Annotated[Scope | None, Flag(
        "What a rate counts, where the log does not say.",
        commands=("run", "import"), jobs=_LOGGED, alters="sampling", group="logs",
    )] = None
    files_are: Annotated[FilesAre | None, Flag(
        "What one size's several files are.", commands=("import",), alters="sampling", group="logs",
    )] = None
    series: Annotated[str | None, Flag(
        "One series of a table. Default: a run for each.", "NAME",
        commands=("import",), alters="sampling", group="logs",
    )] = None
    decimal: Annotated[Literal["point", "comma"] | None, Flag(
        "A table's decimal mark, if in doubt.", commands=("import",), alters="sampling",
        group="logs",
    )] = None

    time_budget: Annotated[_Seconds, Flag(
        "The defaults shrink to fit this time. Default: 240; none with a target.", "SECONDS",
        commands=_LAUNCHING, alters="waiting", group="length",
    )] = 240
    stall_timeout: Annotated[_Seconds | None, Flag(
        "Longest wait for a step. Default: 60, or ten steps.", "SECONDS",
        commands=(*_LAUNCHING, "watch"), alters="waiting", group="launch",
        help_in={"watch": "Report a hang after so long without a step. Default: 300."},
    )] = None
    start_timeout: Annotated[_Seconds, Flag(
        "Longest wait for the first step. Default: 900.", "SECONDS",
        commands=_LAUNCHING, alters="waiting", group="launch",
    )] = 900
    start_method: Annotated[Literal["forkserver", "spawn"] | None, Flag(
        "How ranks start. Default: forkserver where it is safe.",
        commands=_LAUNCHING, alters="sampling", each_nodes_own=True, group="launch",
    )] = None
    write_in_place: Annotated[bool, Flag(
        "Let the job change your files. Without it they are protected.",
        commands=_TRAINING, alters="sampling", group="launch",
    )] = False

    join_timeout: Annotated[_Seconds, Flag(
        "Longest wait for the other nodes. Default: 120.", "SECONDS",
        commands=("run", "comm"), alters="waiting", group="nodes",
    )] = 120
    nproc_per_node: Annotated[_Devices | None, Flag(
        "Devices per node. Default: all; under --emulate, 8.", "N",
        commands=(*_TIMING, "comm", "predict"), alters="speed", observed=True, group="nodes",
        help_in={
            "comm": "Devices per node. Default: all.",
            "predict": "What if a node held this many? Default: as the run's.",
        },
    )] = None
    nnodes: Annotated[_Devices, Flag(
        "As in torchrun; under srun, the nodes' flags are set for you.", "N",
        commands=("run", "comm"), jobs=_HOOKED, alters="speed", observed=True, group="nodes",
    )] = 1
# fmt: on


FLAGS: dict[str, Flag] = {
    name: hint.__metadata__[-1]
    for name, hint in get_type_hints(Settings, include_extras=True).items()
}
EXCLUSIVE = [(name, each.excludes) for name, each in FLAGS.items() if each.excludes]


def flag(name: str) -> str:
    """How a setting is written on the command line."""
    spellings = FLAGS[name].spellings
    return spellings[-1] if spellings else "--" + name.replace("_", "-")
