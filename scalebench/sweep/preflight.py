"""Looks at the devices and the workload in throwaway ranks, so that mistakes surface first."""

from collections.abc import Sequence

from msgspec.structs import replace

from scalebench import words
from scalebench.analysis.failures import verdict
from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch.agent import Agent, AgentDied
from scalebench.launch.supervisor import supervise
from scalebench.probes import host
from scalebench.progress import Progress, Tick
from scalebench.records import Built, Hardware, Header, Node, Setup
from scalebench.results import Failure
from scalebench.spec import SYNTHETIC_JPEG, Plan, Request, Task, Trial
from scalebench.store.reading import RankData
from scalebench.sweep import defaults
from scalebench.sweep.largest_batch import with_largest_batch
from scalebench.workloads import catalog

# Long enough that an epoch's restart weighs as little as it does on a real data set.
_JPEG_STEPS_PER_EPOCH = 100
_MOST_JPEGS = 200_000
_REMOTE = ("nfs", "cifs", "smb", "fuse", "lustre", "gpfs", "ceph", "beegfs", "9p", "virtiofs")


def _as_mistake(failure: Failure) -> UsageError:
    where = f"\n  at {failure.where}" if failure.where else ""
    # A throwaway rank's log is gone by the time the user reads this.
    action = "Correct the workload." if "log" in failure.action else failure.action
    return UsageError(failure.message + where, action)


def new_agent(request: Request) -> Agent:
    preload = (catalog.lookup(request.target).module,) if request.is_builtin else ()
    return Agent(preload, request.start_method)


def ask_one_rank(agent: Agent, task: Task, request: Request) -> RankData:
    """Runs a task that needs no plan."""
    try:
        data = supervise(agent, Trial(task, 1, 1), request, Plan())
    except AgentDied as error:
        raise UsageError(error.message, error.remedy) from error
    failure = verdict(data, request)
    if failure and failure.kind == "exception":
        raise UsageError(failure.message, failure.action)
    if failure:
        message = f"A process that only loads torch failed. {failure.message}"
        raise ScalebenchError(message, "Check the install with `scalebench doctor`.")
    return data.ranks[0]


def find_hardware(agent: Agent, request: Request) -> Hardware:
    return ask_one_rank(agent, "probe", request).all(Hardware)[0]


def on_cpu(plan: Plan) -> Plan:
    return replace(plan, device="cpu", backend="gloo")


def settle(
    agent: Agent | None,
    header: Header,
    hardware: Hardware,
    progress: Progress,
    others: Sequence[Node] = (),
) -> Setup:
    request, readers_only = header.request, header.command == "reader"
    assert header.machine
    plan = defaults.choose(request, hardware, header.machine, header.command, others)
    nodes = (Node(header.machine, hardware), *others) if others else ()
    if agent is None or request.script or request.collectives:
        # A script cannot be looked at without running it.
        return Setup(plan, hardware, nodes=nodes)
    if request.batch_size == "max":
        plan = replace(plan, batch_sizes=dict.fromkeys(plan.sizes, 2))
    plan = with_jpegs(request, plan, progress)
    progress(Tick("checking the workload"))
    built = _check_workload(agent, request, on_cpu(plan) if readers_only else plan)
    if built and request.batch_size == "max":
        plan = with_largest_batch(agent, request, plan, built, progress)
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
    layout = None if request.file else catalog.lookup(request.target).jpeg_layout
    batch = _largest_global_batch(request, plan)
    samples = max(batch, min(_JPEG_STEPS_PER_EPOCH * batch, _MOST_JPEGS))
    return replace(plan, data=str(synthetic_jpeg.ensure(layout or "classes", samples)))


def _check_workload(agent: Agent, request: Request, plan: Plan) -> Built | None:
    """A workload may depend on the world size, so only a fault at both ends is a mistake."""
    needed = _largest_global_batch(request, plan)
    mistakes = []
    for devices in dict.fromkeys((plan.sizes[0], plan.sizes[-1])):
        trial = Trial("describe", plan.on_first_node(devices), plan.batch_sizes[devices])
        data = supervise(agent, trial, request, plan)
        if failure := verdict(data, request):
            if failure.kind not in ("exception", "early-exit"):
                return None  # A crash or a hang belongs in the report, with its rank and its log.
            mistakes.append(_as_mistake(failure))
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
                f"The dataset has {words.count(samples or 0, 'sample')}, fewer than one global "
                f"batch of {needed} at {words.count(plan.sizes[-1], 'device')}.",
                "Use more data, a smaller batch or fewer devices.",
            )
        )
    raise mistakes[-1]
