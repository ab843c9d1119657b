"""Cores, memory and disks, through psutil and the kernel's own files."""

import os
import platform
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from scalebench.records import HostSample

CGROUPS = Path("/sys/fs/cgroup")
_COUNT = re.compile(r"^(\w+):?[ \t]+(\d+)", re.MULTILINE)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _cgroups(controller: str, root: Path) -> list[Path]:
    """This process's cgroup and its ancestors, under both versions: any of them may set a limit."""
    folders = []
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            base = root / controller if controllers else root
            folders += [base / part for part in (own, *own.parents)]
    return folders


def quota_cores(root: Path = CGROUPS) -> float | None:
    quotas = []
    for folder in _cgroups("cpu", root):
        v1 = _text(folder / "cpu.cfs_quota_us") + " " + _text(folder / "cpu.cfs_period_us")
        fields = (_text(folder / "cpu.max") or v1).split()
        if len(fields) == 2 and all(field.isdigit() for field in fields):
            quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=None)


def usable_cores() -> float:
    return min(len(os.sched_getaffinity(0)), quota_cores() or float("inf"))


def counts_in(path: str | Path) -> dict[str, int]:
    """From one of the kernel's files in which a line is a name and a number."""
    return {name: int(count) for name, count in _COUNT.findall(_text(Path(path)))}


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for folder in _cgroups("memory", CGROUPS):
        limit = (_text(folder / "memory.max") or _text(folder / "memory.limit_in_bytes")).strip()
        if limit.isdigit():
            yield folder, int(limit)


def usable_memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *(limit for _, limit in _memory_limits())])


def free_memory_bytes() -> int:
    """The page cache counts as free, since the kernel gives it up before it kills."""
    frees = [psutil.virtual_memory().available]
    for folder, limit in _memory_limits():
        used = _text(folder / "memory.current") or _text(folder / "memory.usage_in_bytes")
        stat = counts_in(folder / "memory.stat")
        # In version 1, only the totals include the cgroups below.
        cached = (stat.get(f"total_{n}", stat.get(n, 0)) for n in ("active_file", "inactive_file"))
        frees.append(max(0, limit - int(used or 0) + sum(cached)))
    return min(frees)


def _field(path: str, name: str, separator: str) -> str | None:
    lines = (line for line in _text(Path(path)).splitlines() if line.startswith(name))
    return next((line.partition(separator)[2].strip() for line in lines), None)


def cpu_name() -> str | None:
    return _field("/proc/cpuinfo", "model name", ":") or platform.processor() or None


def oom_kills() -> int | None:
    """How many processes the kernel has killed for memory since it started."""
    return counts_in("/proc/vmstat").get("oom_kill")


def oom_kills_since(before: int | None) -> int | None:
    now = oom_kills()
    return None if before is None or now is None else now - before


def cpu_seconds() -> tuple[float | None, float | None]:
    """Running totals over the allowed cores: time in processes, and time taken by a hypervisor."""
    allowed = os.sched_getaffinity(0)
    cores = [times for n, times in enumerate(psutil.cpu_times(percpu=True)) if n in allowed]
    # Some sandboxes report zeros, which would pass for an idle machine.
    if not any(core.user or core.idle for core in cores):
        return None, None
    busy_s = sum(core.user + core.nice + core.system for core in cores)
    return busy_s, sum(core.steal for core in cores)


def busy_cores(over_s: float = 0.5) -> float | None:
    before_s, _ = cpu_seconds()
    time.sleep(over_s)
    after_s, _ = cpu_seconds()
    return None if before_s is None or after_s is None else (after_s - before_s) / over_s


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    # The children's times cover loader workers that have come and gone.
    return times.user + times.system + times.children_user + times.children_system


def runnable_seconds() -> float | None:
    """A running total for this process and its descendants: time on a core or queued for one."""
    if not _text(Path("/proc/self/schedstat")):
        return None
    own, total_s = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error, OSError):
            total_s += _cpu_s(process)
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                _, queued_ns, _ = (thread / "schedstat").read_text().split()
                total_s += int(queued_ns) / 1e9
    return total_s


def bytes_read() -> tuple[int | None, int | None]:
    """What this process and its children asked to read, and how much of it came from a disk."""
    own = psutil.Process()
    try:
        counters = [process.io_counters() for process in (own, *own.children(recursive=True))]
        return sum(c.read_chars for c in counters), sum(c.read_bytes for c in counters)
    except (psutil.Error, AttributeError, ValueError):
        # On a kernel without I/O accounting, psutil has no io_counters at all.
        return None, None


def file_system(path: str) -> str | None:
    target = Path(path).resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if target.is_relative_to(m.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else None


def interface_towards(address: str) -> str | None:
    """The one that the routing table picks. Connecting a datagram socket sends nothing."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        own = probe.getsockname()[0]
        for name, addresses in psutil.net_if_addrs().items():
            if any(each.address.partition("%")[0] == own for each in addresses):
                return name
    return None


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def is_typed_in(pid: int) -> bool:
    """Whether that process is a shell at a terminal, which gives each command a process group."""
    try:
        return psutil.Process(pid).terminal() is not None and os.getpgid(pid) != os.getpgid(0)
    except (psutil.Error, OSError):
        return False


def sample(rank_pids: set[int]) -> HostSample:
    """The machine, and the share of it that this process and its descendants use."""
    own = psutil.Process()
    own_s, workers, threads = 0.0, 0, 0
    cores: set[int] = set()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error), process.oneshot():
            own_s += _cpu_s(process)
            if process.ppid() in rank_pids:
                workers += 1
                threads += process.num_threads()
                cores.update(process.cpu_affinity())
    busy_s, steal_s = cpu_seconds()
    memory = psutil.virtual_memory()
    try:
        disks = psutil.disk_io_counters()
    except (OSError, NotImplementedError):
        disks = None
    return HostSample(
        at_s=time.monotonic(),
        cpu_busy_s=busy_s,
        cpu_own_s=own_s,
        cpu_steal_s=steal_s,
        memory_bytes=memory.total - memory.available,
        disk_read_bytes=disks.read_bytes if disks else None,
        workers=workers,
        worker_threads=threads,
        worker_cores=len(cores) or None,
    )
