"""Which node this is, and where node 0 can be reached: from torchrun's flags, or from Slurm."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from scalebench.errors import UsageError
from scalebench.probes.host import is_typed_in

DEFAULT_PORT = 29500
# Slurm numbers a batch script and an interactive shell from the top of 32 bits.
_FIRST_PSEUDO_STEP = 0xFFFFFFF0


@dataclass(frozen=True)
class Place:
    nodes: int = 1
    node: int = 0
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT


def in_step(environ: Mapping[str, str] = os.environ) -> bool:
    """Started by srun itself: a batch script or a shell has the job's variables too."""
    step = environ.get("SLURM_STEP_ID", environ.get("SLURM_STEPID", ""))
    if not step.isdecimal() or int(step) >= _FIRST_PSEUDO_STEP:
        return False
    # The shell of `srun --pty bash` is a step too, but what is typed there runs on one node only.
    # The variable alone does not tell: `srun --pty scalebench` has it, and so has a nested srun.
    task = environ.get("SLURM_TASK_PID", "")
    return not ("SLURM_PTY_PORT" in environ and task.isdecimal() and is_typed_in(int(task)))


def is_spare_task(node_rank: int | None, environ: Mapping[str, str] = os.environ) -> bool:
    """scalebench starts the ranks itself, so a node needs only one of srun's tasks."""
    return node_rank is None and in_step(environ) and environ.get("SLURM_LOCALID", "0") != "0"


def find_place(
    nnodes: int | None = None,
    node_rank: int | None = None,
    master_addr: str | None = None,
    master_port: int | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Place:
    if in_step(environ) and nnodes != 1 and int(environ.get("SLURM_STEP_NUM_NODES", 1)) > 1:
        nnodes = nnodes or int(environ["SLURM_STEP_NUM_NODES"])
        node_rank = int(environ["SLURM_NODEID"]) if node_rank is None else node_rank
        master_addr = master_addr or environ.get("MASTER_ADDR") or _slurm_address(environ)
        if master_port is None:
            # Of this step's own, since jobs may share a node; and below the ephemeral range.
            step = 16 * int(environ.get("SLURM_JOB_ID", 0)) + int(environ.get("SLURM_STEP_ID", 0))
            given = environ.get("MASTER_PORT", "")
            master_port = int(given) if given.isdecimal() else 20000 + step % 9000
    nodes, node = nnodes or 1, node_rank or 0
    if not 0 <= node < max(1, nodes):
        message = f"--node-rank {node} is not among the {nodes} of --nnodes."
        raise UsageError(message, "Number the nodes from 0, and give each the same --nnodes.")
    port = DEFAULT_PORT if master_port is None else master_port
    if nodes > 1 and not 0 < port < 65536:
        raise UsageError(f"--master-port cannot be {port}.", "It takes a number from 1 to 65535.")
    return Place(nodes, node, master_addr or Place.host, port)


def first_host(node_list: str) -> str:
    """Of a list such as gpu[007-009,012],login1."""
    first = re.match(r"(?:[^,\[]|\[[^\]]*\])*", node_list)
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", first[0] if first else "")


def _slurm_address(environ: Mapping[str, str]) -> str:
    """Slurm's name for a node need not be one that resolves."""
    name = first_host(environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_JOB_NODELIST", ""))
    with suppress(OSError, subprocess.SubprocessError):
        shown = subprocess.run(["scontrol", "show", "node", name], capture_output=True, timeout=20)
        if address := re.search(rb"NodeAddr=(\S+)", shown.stdout):
            return address[1].decode(errors="replace")
    return name
