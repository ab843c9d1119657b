"""Looks at the devices and the workload in throwaway ranks, so that mistakes surface first."""

from collections.abc import Sequence

from msgspec.structs import replace

from scalebench.analysis.failures import verdict
from scalebench.analysis.remedies import known_remedy
from scalebench.errors import BrokenInstall, UsageError
from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.supervisor import supervise
from scalebench.probes import host
from scalebench.progress import Progress, Tick
from scalebench.protection.guard import Guard
from scalebench.records import Built, Hardware, Header, Node, Setup
from scalebench.results import Failure
from scalebench.settings import placeholders
from scalebench.settings.parsing import SYNTHETIC_JPEG
from scalebench.settings.plan import Layout, Plan, Task, Trial, variant
from scalebench.settings.request import Request
from scalebench.store.reading import RankData
from scalebench.sweep import defaults
from scalebench.sweep.largest_batch import with_largest_batch
from scalebench.text import humanize
from scalebench.workloads import catalog

# Long enough that an epoch's restart weighs as little as it does on a real data set.
_JPEG_STEPS_PER_EPOCH = 100
_MOST_JPEGS = 200_000
_REMOTE = ("nfs", "cifs", "smb", "fuse", "lustre", "gpfs", "ceph", "beegfs", "9p", "virtiofs")


def _as_mistake(failure: Failure, remedy: str | None) -> UsageError:
    if failure.where:
        return UsageError(
            f"{failure.message}\n  at {failure.where}", remedy or "Correct that line."
        )
    return UsageError(failure.message, remedy or "Correct the workload.")


def new_agent(request: Request) -> Agent:
    preload = (catalog.lookup(request.job.target).module,) if request.job.kind == "built-in" else ()
    return Agent(preload, request.start_method, placeholders.fixed_variables(request))


def ask_one_rank(agent: Agent, task: Task, request: Request) -> RankData:
    """Runs a task that needs no plan."""
    try:
        data = supervise(agent, Trial(task, 1), request, Plan())
    except AgentDied as error:
        raise BrokenInstall(error.message, error.remedy) from error
    failure = verdict(data, request)
    if failure and failure.kind == "exception":
        raise UsageError(failure.message, failure.action)
    if failure:
        message = f"A process that only loads torch failed. {failure.message}"
        raise BrokenInstall(message, "Check the install with `scalebench doctor`.")
    return data.ranks[0]


def find_hardware(agent: Agent, request: Request, guard: Guard | None = None) -> Hardware:
    if not request.job.is_hooked:
        return ask_one_rank(agent, "probe", request).all(Hardware)[0]
    # Only running the command shows which Python, and so which torch, its ranks will have.
    devices = min(request.gpus or (1,))
    plan = Plan(sizes=(devices,), batch_sizes={1: defaults.script_batch_size(request, devices)})
    data = supervise(agent, Trial("probe", 1), request, plan, guard=guard)
    if failure := verdict(data, request):
        raise UsageError(failure.message, failure.action)
    return data.ranks[0].all(Hardware)[0]


def settle(
    agent: Agent | None,
    request: Request,
    header: Header,
    hardware: Hardware,
    progress: Progress,
    others: Sequence[Node] = (),
    guard: Guard | None = None,
) -> Setup:
    readers_only = header.command == "reader"
    assert header.machine
    plan = defaults.choose(request, hardware, header.machine, header.command, others)
    nodes = (Node(header.machine, hardware), *others) if others else ()
    if agent is None or not request.job.is_workload:
        # A script cannot be looked at without running it.
        return Setup(plan, hardware, nodes=nodes)
    if request.batch_size == "max":
        plan = replace(plan, batch_sizes=dict.fromkeys(plan.sizes, 2))
    plan = with_jpegs(request, plan, progress)
    progress(Tick("checking the workload"))
    built = _check_workload(agent, request, plan, readers_only, guard)
    if built and request.batch_size == "max":
        plan = with_largest_batch(agent, request, plan, built, progress, guard)
        plan = with_jpegs(request, plan, progress)
    if built and built.loader.kind == "pool" and readers_only:
        raise UsageError(
            "Synthetic data is made beforehand, so there is no reader to measure.",
            f"Add --data with your own files, or --data {SYNTHETIC_JPEG}",
        )
    file_system = host.file_system(plan.data) if plan.data else None
    return Setup(plan, hardware, (file_system or "").startswith(_REMOTE), nodes)


def _largest_global_batch(request: Request, plan: Plan) -> int:
    return plan.sizes[-1] * plan.batch_sizes[plan.sizes[-1]] * request.grad_accum


def with_jpegs(request: Request, plan: Plan, progress: Progress) -> Plan:
    if request.data != SYNTHETIC_JPEG:
        return plan
    # On use, as it needs Pillow.
    from scalebench.workloads import synthetic_jpeg

    progress(Tick("making JPEG files"))
    job = request.job
    layout = catalog.lookup(job.target).jpeg_layout if job.kind == "built-in" else None
    batch = _largest_global_batch(request, plan)
    samples = max(batch, min(_JPEG_STEPS_PER_EPOCH * batch, _MOST_JPEGS))
    return replace(plan, data=str(synthetic_jpeg.ensure(layout or "classes", samples)))


def _check_workload(
    agent: Agent, request: Request, plan: Plan, readers_only: bool, guard: Guard | None
) -> Built | None:
    """A workload may depend on the world size, so only a fault at both ends is a mistake."""
    needed = _largest_global_batch(request, plan)
    mistakes = []
    for devices in dict.fromkeys((plan.sizes[0], plan.sizes[-1])):
        ranks, batch = plan.on_one_node(devices), variant(batch_size=plan.batch_sizes[devices])
        trial = Trial("describe", ranks, 0, batch, Layout(readers=ranks if readers_only else 0))
        data = supervise(agent, trial, request, plan, guard=guard)
        if failure := verdict(data, request):
            if failure.kind not in ("exception", "early-exit"):
                return None  # A crash or a hang belongs in the report, with its rank and its log.
            mistakes.append(_as_mistake(failure, known_remedy(data, request)))
            continue
        built = data.ranks[0].all(Built)[0]
        samples = built.loader.samples
        # A ready loader may hold one rank's share only, and batches it in its own way.
        enough = built.loader.batches != 0 if built.loader.kind == "ready" else None
        if enough is None:
            enough = samples is None or samples >= needed
        if enough:
            return built
        mistakes.append(
            UsageError(
                f"The dataset has {humanize.count(samples or 0, 'sample')}, fewer than one global "
                f"batch of {needed} at {humanize.devices(plan.sizes[-1])}.",
                "Use more data, a smaller batch or fewer devices.",
            )
        )
    raise mistakes[-1]
