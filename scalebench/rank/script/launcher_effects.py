"""What the line's own launcher would have done for this rank, beside starting it."""

import importlib
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from scalebench.errors import UsageError
from scalebench.launch import environment
from scalebench.rank.runtime import Rank
from scalebench.settings import launchers
from scalebench.text import humanize


def prepare(rank: Rank) -> list[str]:
    """Sets the launcher's variables, and returns the script's words."""
    launch, start = rank.launch, launchers.read_start(rank.launch.words)
    assert start
    words = start.script_for(launch.local(rank.index))
    if start.is_program:
        words[0] = _console_script(words[0])
    if start.launcher is launchers.DEEPSPEED:
        os.environ.update(
            LOCAL_SIZE=os.environ["LOCAL_WORLD_SIZE"],
            CROSS_RANK=os.environ["GROUP_RANK"],
            CROSS_SIZE=os.environ["GROUP_WORLD_SIZE"],
        )
    elif start.launcher is launchers.ACCELERATE:
        _as_accelerate(rank, start.kept)
    elif start.launcher is launchers.YOLO:
        words.append(f"device={_for_yolo(rank)}")
    if start.launcher or launch.request.job.is_hooked:
        rank.note(what_was_replaced(start))
    for note in launch.notes:
        rank.note(note)
    return words


def what_was_replaced(start: launchers.Start) -> str:
    """Without the flags' values, which may differ from size to size."""
    text = f"scalebench started the ranks of {Path(start.name).name} at each size"
    if start.launcher:
        text += f", in place of {start.launcher.name}"
    if start.replaced:
        text += f" and its {humanize.series(dict.fromkeys(start.replaced))}"
    return f"{text}."


def _console_script(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path=str(Path(sys.executable).parent)) or name
    with open(path, "rb") as file:
        # pip writes two lines of shell first where the interpreter's path is long.
        head = file.readline(4096) + file.readline(4096)
    if not (head.startswith(b"#!") and b"python" in head):
        raise UsageError(
            f"The launcher starts {name}, which is not a Python program.",
            "Give the launcher the Python script itself, without --no-python.",
        )
    return path


def _for_yolo(rank: Rank) -> str:
    """Ultralytics takes the number of ranks from its `device` argument."""
    devices, kind = rank.trial.devices, rank.plan.device
    if devices > 1 and (kind == "cpu" or rank.plan.nodes_for(devices) > 1):
        message = "Ultralytics trains on several devices only if they are one node's accelerators."
        raise UsageError(message, "Ask for no more with --gpus.")
    if devices == 1:
        # With these it looks for a process group, which it makes only for several devices.
        for name in ("RANK", "LOCAL_RANK"):
            del os.environ[name]
    if kind == "cpu":
        return kind
    # Some releases overwrite CUDA_VISIBLE_DEVICES, which has no effect once the driver has read it.
    torch.get_device_module(kind).init()
    ids = ",".join(map(str, range(devices)))
    return ids if kind == "cuda" else f"{kind}:{ids}"


def _as_accelerate(rank: Rank, flags: list[str]) -> None:
    """Accelerate turns its flags and config file into variables. It runs as far as torchrun."""
    try:
        launch = importlib.import_module("accelerate.commands.launch")
    except ImportError as error:
        message = f"{sys.executable} cannot import accelerate: {error}."
        raise UsageError(message, "Write the path of the accelerate that you use.") from error
    given, wanted = dict(os.environ), dict[str, str]()

    def refuse(reason: str) -> None:
        message = f"accelerate launch cannot be followed: {reason.rstrip('.')}."
        raise UsageError(message, "Correct its flags or its config file.")

    def elsewhere(*_: Any) -> None:
        refuse("its config file is for TPUs or SageMaker")

    stand_ins: dict[str, Any] = {
        "torch.distributed.run.run": lambda _: wanted.update(os.environ),
        "accelerate.utils.launch.is_port_in_use": lambda _: False,
        "accelerate.commands.launch.simple_launcher": launch.multi_gpu_launcher,
        "accelerate.commands.launch.tpu_launcher": elsewhere,
        "accelerate.commands.launch.tpu_pod_launcher": elsewhere,
        "accelerate.commands.launch.sagemaker_launcher": elsewhere,
    }
    parser = launch.launch_command_parser()
    parser.error = refuse
    count = [f"--num_processes={rank.trial.devices}", "--num_machines=1"]
    parsed = parser.parse_args([*flags, *count, "script.py"])
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(name, stand_in))
        try:
            launch.launch_command(parsed)
        except (ValueError, FileNotFoundError) as error:
            refuse(str(error))
    os.environ.update(wanted)
    environment.restore(given, rank.launch)
    if rank.plan.device == "cpu" and not (parsed.use_fsdp or parsed.use_deepspeed):
        # Without it, Accelerate makes no process group on a machine with no accelerator.
        os.environ["ACCELERATE_USE_CPU"] = "true"
    elif parsed.cpu or parsed.use_cpu:
        refuse(f"it asks for the CPU, and this run is of {rank.plan.device}")
    if parsed.use_deepspeed:
        sys.path.insert(0, os.getcwd())
