"""`srun --pty` gives task 0 a terminal and a session, and a nested srun inherits its variables."""

import os
import pty
import shlex
import subprocess
import sys

import pytest

ASK = "from scalebench.launch.nodes.place import find_place; print('nodes', find_place().nodes)"
STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_NODES": "2", "SLURM_NODEID": "0"}


@pytest.mark.parametrize(
    ("shell", "has_terminal", "nodes"),
    [("-c", True, 2), ("-ic", True, 1), ("-mc", False, 2)],
    ids=["srun --pty COMMAND", "typed in srun --pty bash", "srun from that shell"],
)
def test_only_a_command_typed_in_a_steps_shell_is_alone(shell, has_terminal, nodes):
    line = f"export SLURM_TASK_PID=$$; {shlex.join([sys.executable, '-c', ASK])}; true"
    environ = {**os.environ, **STEP, "SLURM_PTY_PORT": "4000", "MASTER_ADDR": "127.0.0.1"}
    ours, theirs = pty.openpty()
    session = ["setsid", "--wait", *(["--ctty"] if has_terminal else [])]
    with open(ours), open(theirs) as terminal:
        done = subprocess.run(
            [*session, "bash", "--norc", shell, line],
            stdin=terminal if has_terminal else subprocess.DEVNULL,
            stderr=terminal if has_terminal else None,
            stdout=subprocess.PIPE,
            env=environ,
            text=True,
            timeout=120,
        )
    assert done.stdout == f"nodes {nodes}\n"
