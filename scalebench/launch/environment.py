"""The environment variables that a launch's processes get."""

import os
from collections.abc import Mapping
from pathlib import Path

from scalebench.errors import UsageError
from scalebench.launch.messages import Launch
from scalebench.launch.nodes import secret
from scalebench.probes import host, machine
from scalebench.settings.environment import VISIBILITY, showing_only
from scalebench.settings.plan import Plan

_LAUNCHER_PREFIXES = ("PET_", "TORCHELASTIC_")
_LAUNCHER_NAMES = (
    "MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK",
    "GROUP_RANK", "ROLE_RANK", "ROLE_WORLD_SIZE",
)  # fmt: skip


def for_ranks(
    meeting: tuple[str, int] | None = None, variables: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The user's environment less another launcher's settings; on one node, kept to loopback."""
    environ = {
        name: value
        for name, value in {**os.environ, **(variables or {})}.items()
        if not name.startswith(_LAUNCHER_PREFIXES) and name not in _LAUNCHER_NAMES
    }
    # Experiment trackers upload a job's environment.
    environ.pop(secret.VARIABLE, None)
    # Naming the interface also spares gloo a look-up of the host's name, which may stall.
    if meeting is None:
        environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    elif interface := host.interface_towards(meeting[0]):
        # NCCL is left to its own choice, which prefers a faster fabric.
        environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    # Libraries size their pools when they are imported; ranks set torch's count themselves.
    environ.setdefault("OMP_NUM_THREADS", "1")
    environ["PYTHONUNBUFFERED"] = "1"
    paths = [os.path.abspath(p) for p in environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    home = Path(__file__).resolve().parents[2]
    if home.name not in ("site-packages", "dist-packages"):
        paths.append(str(home))
    environ["PYTHONPATH"] = os.pathsep.join(paths)
    return environ


def for_command(plan: Plan, devices: int) -> tuple[dict[str, str], str]:
    """For a command that is read by its output; and what its {device_ids} stands for."""
    ids = plan.device_ids[:devices] or range(devices)
    visible = showing_only(plan.device, ids, os.environ)
    if plan.device == "cpu" and not machine.accelerator_present():
        # There is nothing to hide, and Paddle's launcher takes an empty list for one card.
        visible = {}
    # Paddle's launcher wants the entries of the visibility variable, not their places in it.
    names = next(filter(None, visible.values()), ",".join(map(str, ids)))
    own = {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": str(plan.threads)}
    return {**os.environ, **visible, **own}, names


def restore(given: Mapping[str, str], launch: Launch) -> None:
    """Takes back what a command or a launcher has said of devices and, on one node, interfaces."""
    interfaces = () if launch.store else ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    for name in VISIBILITY:
        if name in os.environ and launch.plan.device != "cpu":
            _check_allows(name, given.get(name), launch)
    for name in (*VISIBILITY, *interfaces):
        if name in given:
            os.environ[name] = given[name]
        else:
            os.environ.pop(name, None)


def _check_allows(name: str, given: str | None, launch: Launch) -> None:
    """The devices that a command leaves out may be another user's."""
    theirs, count = os.environ[name].replace(" ", "").split(","), len(launch.ranks)
    ours = given.split(",") if given is not None else map(str, launch.plan.device_ids[:count])
    is_placeholder = "{device_ids}" in " ".join(launch.request.job.words)
    if set(ours) - set(theirs) and not (is_placeholder and theirs == list(map(str, range(count)))):
        setting = f"{name}={os.environ[name]}"
        raise UsageError(
            f"The command sets {setting}, which leaves out a device that this size would use.",
            f"Write {setting} at the start of the line too, or take it out of the command.",
        )


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    """The variables to set, with None for those to remove."""
    return {name: after.get(name) for name, _ in before.items() ^ after.items()}
