"""What the nodes of one sweep must agree on, and the life of a node other than 0."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch.agent import Agent
from scalebench.launch.nodes import follower, joining, wire
from scalebench.launch.nodes.leader import Cluster
from scalebench.launch.nodes.place import Place
from scalebench.launch.protecting import guarding
from scalebench.launch.start import started
from scalebench.progress import Progress, Tick
from scalebench.records import Hardware, Header, Node
from scalebench.results import Saved
from scalebench.settings import launchers, wording
from scalebench.settings.plan import MAX_CPU_RANKS, Plan
from scalebench.settings.request import Request
from scalebench.store.writing import new_attempt
from scalebench.sweep import defaults, preflight
from scalebench.text import humanize

R = TypeVar("R", bound=Saved)


def _hello(
    header: Header,
    request: Request,
    hardware: Hardware,
    place: Place,
    refusal: UsageError | None = None,
) -> wire.Hello:
    machine = header.machine
    assert machine
    data = request.data and ("a path" if Path(request.data).is_absolute() else request.data)
    job = replace(request.job, target=request.job.name)
    if job.kind == "script":
        job = replace(job, words=launchers.same_on_every_node(job.words))
    comparable = replace(request, job=job, data=data)
    terms = {
        "scalebench": header.tool_version,
        "the subcommand": header.command,
        "Python": machine.python.rpartition(".")[0],
        "the kind of device": hardware.device,
        "the backend": hardware.backend,
        **hardware.versions,
        **wording.terms(comparable, between_nodes=True),
        "the number of --device-ids": str(len(request.device_ids or ())),
        "the hash of your file": (header.workload_sha256 or "absent")[:12],
        "the protection of files": f"lacking ({refusal})" if refusal else "as asked",
    }
    # Nodes share the key of these digests, or they could not have joined.
    for name, digest in header.masked_digests.items():
        terms[f"the digest of the masked value in {name}"] = (digest or "unknown")[-12:]
    return wire.Hello(place.node, terms, Node(machine, hardware))


def lead(
    header: Header, request: Request, hardware: Hardware, place: Place, progress: Progress
) -> Cluster:
    hello = _hello(header, request, hardware, place)
    joined = joining.gather(place, hello, request, lambda text: progress(Tick(text)))
    return Cluster(place, joined)


def follow(
    header: Header,
    request: Request,
    place: Place,
    kind: type[R],
    progress: Progress,
    agent: Agent | None,
) -> R:
    """Runs this node's share of each launch, and returns node 0's report. It keeps no files."""
    with ExitStack() as stack:
        progress(Tick("loading torch"))
        agent = agent or stack.enter_context(preflight.new_agent(request))
        root = agent.scratch / "following"
        stack.callback(shutil.rmtree, root, ignore_errors=True)
        guard = refusal = None
        try:
            guard = stack.enter_context(guarding(request, root))
        except UsageError as error:
            if request.job.is_hooked:
                raise  # Its command would have to run unprotected, to find the devices.
            # It joins all the same, so that node 0 refuses the sweep for every node.
            refusal = error
        hardware = preflight.find_hardware(agent, request, guard)
        hello = _hello(header, request, hardware, place, refusal)
        channel = joining.join(place, hello, request, lambda text: progress(Tick(text)))
        stack.enter_context(closing(channel))
        try:
            order = None
            while not isinstance(order, wire.Done):
                progress(Tick(f"node {place.node}: waiting", is_prelude=True))
                order = follower.next_order(channel, 1.0)
                if isinstance(order, wire.Start):
                    if refusal:
                        raise refusal
                    trial = order.trial
                    plan = _own_plan(order, request, hardware, place, progress)
                    progress(Tick(f"node {place.node}: {humanize.devices(trial.devices)}"))
                    folder = new_attempt(root, trial, plan)
                    uuids = defaults.uuids_in_use(hardware, plan, trial.devices, place.node)
                    with started(
                        agent,
                        trial,
                        request,
                        plan,
                        folder,
                        allowance_s=order.allowance_s,
                        uuids=uuids,
                        node=place.node,
                        meeting=(channel.peer_address, place.port),
                        guard=guard,
                    ) as ranks:
                        order = follower.relay(channel, ranks, folder, place.node)
            return msgspec.convert(order.report, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise ScalebenchError(f"Node 0 sent no report: {error}.", "See its output.") from error
        except ScalebenchError as error:
            channel.send(wire.GaveUp(error.message, error.remedy))
            raise


def _own_plan(
    order: wire.Start, request: Request, hardware: Hardware, place: Place, progress: Progress
) -> Plan:
    plan = replace(
        order.plan,
        device=hardware.device,
        backend=hardware.backend,
        device_ids=defaults.device_ids(request, hardware),
        data=request.data,
        options=defaults.options(request, hardware),
    )
    ranks = plan.ranks_on(place.node, order.trial.devices)
    if order.trial.task not in ("train", "comm") or not (
        0 < len(ranks) <= (len(plan.device_ids) or MAX_CPU_RANKS)
    ):
        message = (
            f"Node 0 asks for {len(ranks)} ranks of {order.trial.task}, which cannot run here."
        )
        raise ScalebenchError(message, "Check that --master-addr names this sweep's node 0.")
    return preflight.with_jpegs(request, plan, progress)
