"""`scalebench doctor`: is this machine fit to measure on? It answers even when torch is broken."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from scalebench.analysis.failures import verdict
from scalebench.analysis.remedies import known_remedy
from scalebench.errors import BrokenInstall, ScalebenchError, UsageError
from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.supervisor import supervise
from scalebench.probes import cards, host
from scalebench.protection import choice, places
from scalebench.records import Finished, Hardware
from scalebench.results import Check, Checkup
from scalebench.settings import environment
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.sweep.doctor_cards import check_cards, check_telemetry
from scalebench.sweep.preflight import find_hardware
from scalebench.text import humanize

CORES_PER_DEVICE = 4
SHARED_MEMORY_BYTES = 1 << 30
_BUSY_CORES = 0.5
_TIMEOUT_S = 120


def check_machine(request: Request) -> Checkup:
    request = replace(request, start_timeout=_TIMEOUT_S)
    # Before any rank exists, or our own processes would count as other load.
    vendor = cards.vendor()
    slots = vendor.slots() if vendor else []
    surroundings = [_load(), *check_cards(vendor, slots), _shared_memory(), *_settings()]
    surroundings.append(_protection())
    hardware = None
    try:
        with Agent() as agent:
            hardware = find_hardware(agent, request)
            software = [*_torch(hardware), _smoke_test(agent, request, hardware)]
    except ScalebenchError as error:
        fix = error.remedy
        if isinstance(error, BrokenInstall | AgentDied):
            fix = "Reinstall torch and torchvision, in a build that fits this machine."
        software = [
            Check("torch", "failed", error.message, fix),
            Check("two ranks", "skipped", "It needs a working torch."),
        ]
    devices = len(hardware.cards) if hardware else len(slots)
    checks = (*software, _cores(devices), *surroundings, *check_telemetry(hardware))
    found = {check.status for check in checks}
    status = "failed" if "failed" in found else "warning" if "warning" in found else "ok"
    return Checkup(status=status, checks=checks)  # type: ignore[arg-type]


def _torch(hardware: Hardware) -> Iterator[Check]:
    versions = ", ".join(f"{name} {version}" for name, version in hardware.versions.items())
    driver = cards.driver_version()
    yield Check("torch", "ok", versions + (f"; driver {driver}" if driver else ""))
    names = Counter(card.name or hardware.device for card in hardware.cards)
    listed = ", ".join(f"{number} x {name}" for name, number in names.items())
    if not names:
        fix = "Run where the accelerators are; CPU ranks serve only to try scalebench out."
        yield Check("devices", "warning", "No accelerator: runs will use CPU ranks.", fix)
    elif len(names) > 1:
        fix = "Choose like cards with --device-ids: the slowest sets the pace."
        yield Check("devices", "warning", f"The cards differ: {listed}.", fix)
    else:
        yield Check("devices", "ok", listed)
    yield Check("backend", "ok", hardware.backend)
    for complaint in hardware.missing_internals:
        fix = "Install another torch, or a newer scalebench."
        yield Check("torch internals", "warning", complaint, fix)


def _smoke_test(agent: Agent, request: Request, hardware: Hardware) -> Check:
    ids = tuple(card.index for card in hardware.cards[:2])
    plan = Plan(device=hardware.device, backend=hardware.backend, device_ids=ids)
    if len(ids) == 1:
        plan = Plan()
    data = supervise(agent, Trial("smoke", 2), request, plan)
    if failure := verdict(data, request):
        fix = known_remedy(data, request)
        fix = fix or "Check peer access (ACS, IOMMU) and /dev/shm; NCCL_DEBUG=INFO shows more."
        return Check("two ranks", "failed", failure.message, fix)
    transports = data.ranks[0].all(Finished)[0].transports
    message = f"An all-reduce between two {plan.device} ranks on {plan.backend} was right"
    message += f", through {humanize.series(transports)}." if transports else "."
    if "NET/Socket" in transports:
        fix = "Sockets are slow: enable peer access, and give containers --ipc=host."
        return Check("two ranks", "warning", message, fix)
    return Check("two ranks", "ok", message)


def _cores(devices: int) -> Check:
    cores, quota = host.usable_cores(), host.quota_cores()
    message = f"{humanize.count(cores, 'usable core')} of {os.cpu_count()}"
    message += f" (cgroup quota {quota:g})" if quota else ""
    if not devices:
        return Check("cores", "ok", message)
    message += f": {cores / devices:.3g} per device"
    if cores / devices >= CORES_PER_DEVICE:
        return Check("cores", "ok", message)
    fix = f"Readers need at least {CORES_PER_DEVICE}: raise docker's --cpus or Slurm's -c."
    return Check("cores", "warning", message, fix)


def _load() -> Check:
    busy = host.busy_cores()
    if busy is None:
        return Check("load", "skipped", "The kernel gives no CPU times.")
    message = f"Other processes keep {busy:.1f} cores busy."
    if busy < max(_BUSY_CORES, host.usable_cores() / 10):
        return Check("load", "ok", message)
    return Check("load", "warning", message, "Wait for them to end; `top` shows which they are.")


def _shared_memory() -> Check:
    try:
        free_bytes = shutil.disk_usage("/dev/shm").free
    except OSError:
        return Check("/dev/shm", "skipped", "This system has none.")
    message = f"{humanize.size(free_bytes)} free"
    if free_bytes >= SHARED_MEMORY_BYTES:
        return Check("/dev/shm", "ok", message)
    fix = "Loader workers and NCCL need more: start the container with --shm-size=8g."
    return Check("/dev/shm", "warning", message, fix)


def _protection() -> Check:
    try:
        with ExitStack() as stack:
            # As for a run whose folder is here.
            parents = [
                folder for folder in (".", tempfile.gettempdir()) if os.access(folder, os.W_OK)
            ]
            made = (tempfile.TemporaryDirectory("", ".scalebench-", folder) for folder in parents)
            stores = [Path(stack.enter_context(store)).resolve() for store in made]
            chosen = choice.choose(places.named(os.getcwd(), ()), stores)
    except UsageError as error:
        return Check("your files", "warning", error.message, error.remedy)
    if chosen.kind == "overlay":
        return Check("your files", "ok", "An overlay protects them, and takes every write.")
    message = "Landlock protects them: Python's writes are diverted, and others fail."
    return Check("your files", "ok", f"{message} No overlay: {chosen.why_no_overlay}.")


def _settings() -> list[Check]:
    problems = environment.problems(os.environ)
    found = [Check("settings", "warning", problem.message, problem.fix) for problem in problems]
    return found or [Check("settings", "ok", "No debug or crippling variable is set.")]
