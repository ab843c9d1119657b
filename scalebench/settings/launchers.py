"""Reads the line that starts a training job: its variables, its launcher and its script.

Nothing here looks at a file or starts a process.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from scalebench.errors import UsageError

FORMS = "Write the line that you train with, as in `-- torchrun --nproc_per_node=8 train.py ARGS`."
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*t?")


@dataclass(frozen=True)
class Launcher:
    """Its flags, spelt with hyphens. One that ends in `=` takes a value."""

    name: str
    replaced: str
    """They say how many ranks start, where they meet or where their output goes."""
    understood: str = ""
    refused: str = ""
    local_rank_flag: str | None = None
    """By which it tells the script its local rank."""

    @property
    def flags(self) -> list[str]:
        return f"{self.replaced} {self.understood} {self.refused}".split()


_TORCHRUN = Launcher(
    "torchrun",
    replaced="""--nproc-per-node= --nnodes= --node-rank= --master-addr= --master-port= --standalone
        --local-addr= --rdzv-backend= --rdzv-endpoint= --rdzv-id= --rdzv-conf= --max-restarts=
        --monitor-interval= --start-method= --role= --log-dir= -r= --redirects= -t= --tee=
        --local-ranks-filter= --logs-specs= --log-line-prefix-template= --event-log-handler=
        --duplicate-stdout-filters= --duplicate-stderr-filters= --signals-to-handle=
        --shutdown-timeout=""",
    understood="-m --module --no-python --run-path",
    refused="--numa-binding= --virtual-local-rank",
)
_TORCH_LAUNCH = Launcher(
    "torch.distributed.launch",
    _TORCHRUN.replaced,
    f"{_TORCHRUN.understood} --use-env",
    _TORCHRUN.refused,
    local_rank_flag="--local-rank",
)
DEEPSPEED = Launcher(
    "deepspeed",
    replaced="""--num-gpus= --num-accelerators= --num-nodes= --min-elastic-nodes=
        --max-elastic-nodes= --elastic-training -H= --hostfile= --master-addr= --master-port=
        --node-rank= --launcher= --launcher-args= --no-ssh --no-ssh-check --ssh-port= --force-multi
        --save-pid --enable-each-rank-log= --log-level= -q --quiet""",
    understood="--module --no-python --no-local-rank -i= --include=",
    refused="-e= --exclude= --autotuning= --bind-cores-to-rank --bind-core-list= --venv-script=",
    local_rank_flag="--local_rank",
)
ACCELERATE = Launcher(
    "accelerate launch",
    replaced="""--num-processes= --num-machines= --machine-rank= --main-process-ip=
        --main-process-port= --multi-gpu --same-network --rdzv-backend= --rdzv-conf= --max-restarts=
        --monitor-interval= --role= -t= --tee= --log-dir= -q --quiet --mpirun-hostfile=
        --deepspeed-hostfile= --deepspeed-multinode-launcher=""",
    # Its other flags all take a value, and accelerate itself reads them in each rank.
    understood="""-m --module --no-python --gpu-ids= --num-cpu-threads-per-process= --cpu --debug
        --use-deepspeed --use-fsdp --use-megatron-lm --use-parallelism-config --enable-cpu-affinity
        --dynamo-use-fullgraph --dynamo-use-dynamic --dynamo-use-regional-compilation
        --downcast-bf16 --fp8-use-autocast-during-eval""",
    refused="--tpu --tpu-cluster --deepspeed-inclusion-filter= --deepspeed-exclusion-filter=",
)
YOLO = Launcher("yolo", replaced="")

LAUNCHERS: dict[str, tuple[Launcher, str | None]] = {
    "torchrun": (_TORCHRUN, None),
    "torch.distributed.run": (_TORCHRUN, None),
    "torch.distributed.launch": (_TORCH_LAUNCH, None),
    "deepspeed": (DEEPSPEED, None),
    "ds": (DEEPSPEED, None),
    "deepspeed.launcher.runner": (DEEPSPEED, None),
    "accelerate": (ACCELERATE, "launch"),
    "accelerate.commands.accelerate_cli": (ACCELERATE, "launch"),
    "accelerate-launch": (ACCELERATE, None),
    "accelerate.commands.launch": (ACCELERATE, None),
    "yolo": (YOLO, "train"),
    "ultralytics": (YOLO, "train"),
}
"""By the name of a program or a module; with the subcommand that makes it a launcher."""


@dataclass
class Start:
    """What a Python command line asks each rank to run."""

    script: list[str]
    """`[FILE, ARGS...]` or `["-m", MODULE, ARGS...]`."""
    program: str | None = None
    """The interpreter or the console script that the line names. It decides the Python."""
    python_options: list[str] = field(default_factory=list)
    launcher: Launcher | None = None
    is_program: bool = False
    """Whether the script is a console script, which is looked for on PATH."""
    replaced: list[str] = field(default_factory=list)
    """The names of the launcher's flags that scalebench's own take the place of."""
    kept: list[str] = field(default_factory=list)
    """Words for accelerate to read."""
    variables: dict[str, str] = field(default_factory=dict)
    """Those that stand for flags of the launcher."""
    local_rank_flag: str | None = None

    @property
    def name(self) -> str:
        return self.script[1] if self.script[0] == "-m" else self.script[0]

    def script_for(self, local_rank: int) -> list[str]:
        at = 2 if self.script[0] == "-m" else 1
        flag = [f"{self.local_rank_flag}={local_rank}"] if self.local_rank_flag else []
        return [*self.script[:at], *flag, *self.script[at:]]


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(PurePath(program).name))


def split_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The leading NAME=VALUE words, with or without `env`, and the command after them."""
    variables, rest = {}, list(words)
    while rest:
        if _VARIABLE.match(rest[0]):
            name, _, value = rest[0].partition("=")
            variables[name] = value
        elif PurePath(rest[0]).name != "env" or "".join(rest[1:2]).startswith("-"):
            break
        del rest[0]
    return variables, rest


def variables_of(words: Sequence[str]) -> dict[str, str]:
    """All that a line sets before its script starts, as far as its words show."""
    variables, command = split_variables(words)
    start = read_start(command)
    return variables | (start.variables if start else {})


def same_on_every_node(words: Sequence[str]) -> tuple[str, ...]:
    """The line without what tells its launcher which node this is."""
    variables, command = split_variables(words)
    if (start := read_start(command)) and start.launcher:
        command = [start.launcher.name, *start.kept, *start.script]
    shared = (name for name in variables if name not in ("NODE_RANK", "CUDA_VISIBLE_DEVICES"))
    return (*(f"{name}={variables[name]}" for name in shared), *command)


def read_start(command: Sequence[str]) -> Start | None:
    """None if only running the command can show what it starts, as with a shell script."""
    words, program, options = list(command), None, list[str]()
    if words and is_python(words[0]):
        program = words.pop(0)
        options = _take_python_options(words)
    if words in ([], ["-m"]):
        raise UsageError("No script follows --.", FORMS)
    is_module = words[0] == "-m"
    name, *arguments = words[1:] if is_module else words
    if name.startswith(("paddle.", "oneflow.")):
        raise UsageError(f"{name} is no PyTorch script.", "Add --from-log, to read what it prints.")
    launcher, subcommand = LAUNCHERS.get(PurePath(name).name, (None, None))
    if launcher is None:
        is_script = program or is_module or name.endswith(".py")
        return Start(words, program, options) if is_script else None
    program = program or (None if is_module else name)
    if launcher is YOLO and not {"train", "mode=train"}.isdisjoint(arguments):
        script = [word for word in words if not word.startswith("device=")]
        return Start(script, program, options, YOLO, not is_module, replaced=["device="])
    if subcommand and arguments[:1] != [subcommand]:
        raise UsageError(
            f"This line of {name} does not train.", f"Write `{name} {subcommand} ...`."
        )
    # Python's own options would reach the launcher alone, and not its ranks.
    return _read_launcher(launcher, program, arguments[1:] if subcommand else arguments)


def _take_python_options(words: list[str]) -> list[str]:
    options: list[str] = []
    while words and words[0].startswith("-") and words[0] != "-m":
        option = words.pop(0)
        if glued := re.fullmatch(r"(-[uBO]*)m(.*)", option):
            words[:0] = filter(None, ("-m", glued[2]))
            options += [] if glued[1] == "-" else [glued[1]]
        elif option in ("-W", "-X") and words:
            options += [option, words.pop(0)]
        elif re.fullmatch(r"-[uBObdqsvP]+|-[WX].+", option):
            options.append(option)
        else:
            raise UsageError(f"A script cannot be measured under `python {option}`.", FORMS)
    # Ranks are unbuffered already.
    return [option for option in options if option != "-u"]


def _read_launcher(launcher: Launcher, program: str | None, words: list[str]) -> Start:
    start = Start([], program, launcher=launcher, local_rank_flag=launcher.local_rank_flag)
    module = []
    while words and words[0].startswith("-"):
        if words[0] == "--":
            del words[0]
            break
        written, has_value, value = words.pop(0).partition("=")
        flag = _full_flag(launcher, written)
        if flag in launcher.refused.split():
            message = f"scalebench starts the ranks itself, and cannot keep {launcher.name}'s"
            raise UsageError(f"{message} {written}.", "Drop it, or measure with --from-log.")
        if flag.endswith("=") and not has_value:
            if not words:
                raise UsageError(f"{launcher.name}'s {written} has no value.", FORMS)
            value = words.pop(0)
        if flag in launcher.replaced.split():
            start.replaced.append(written)
        elif flag in ("-m", "--module"):
            module = ["-m"]
        else:
            _keep(start, flag, written, value)
    if not words:
        raise UsageError(f"The line gives {launcher.name} no script.", FORMS)
    start.script = [*module, *words]
    return start


def _full_flag(launcher: Launcher, written: str) -> str:
    spelt = written.replace("_", "-")
    if exact := [flag for flag in launcher.flags if flag.rstrip("=") == spelt]:
        return exact[0]
    if launcher is ACCELERATE:
        return f"{spelt}="
    # The others take any abbreviation that fits one flag, and `--nnode` is common.
    fitting = [flag for flag in launcher.flags if spelt.startswith("--") and flag.startswith(spelt)]
    if len(fitting) != 1:
        message = f"scalebench does not know what {launcher.name}'s {written} does."
        raise UsageError(message, "Check its spelling, or drop it.")
    return fitting[0]


def _keep(start: Start, flag: str, written: str, value: str) -> None:
    match flag:
        case "--no-python":
            start.is_program = True
        case "--run-path":
            pass
        case "--use-env" | "--no-local-rank":
            start.local_rank_flag = None
        case "--num-cpu-threads-per-process=":
            start.variables["OMP_NUM_THREADS"] = value
        case "--gpu-ids=":
            if value != "all":
                start.variables["CUDA_VISIBLE_DEVICES"] = value
        case "-i=" | "--include=":
            if "@" in value:
                raise UsageError(
                    f"deepspeed's {written} names several hosts, and scalebench logs in to none.",
                    "Drop it, and start scalebench on each node with --nnodes.",
                )
            if slots := value.partition(":")[2]:
                start.variables["CUDA_VISIBLE_DEVICES"] = slots
        case _:
            start.kept.append(f"{written}={value}" if flag.endswith("=") else written)
