"""Starts one node's share of a launch. Ranks and commands, on every node, all start here."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from scalebench.launch import environment, protecting
from scalebench.launch.agent import Agent
from scalebench.launch.command import IsEnough, LoggedCommand
from scalebench.launch.hooked import HookedRanks, with_site_hook
from scalebench.launch.local import LocalRanks
from scalebench.launch.messages import Launch
from scalebench.launch.processes import Processes
from scalebench.launch.site_hook.scalebench_restart import LAUNCH
from scalebench.launch.telemetry import Telemetry
from scalebench.protection import diversion
from scalebench.protection.guard import Guard
from scalebench.settings import launchers, placeholders
from scalebench.settings.environment import VISIBILITY, showing_only
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request


@contextmanager
def started(
    agent: Agent | None,
    trial: Trial,
    request: Request,
    plan: Plan,
    folder: Path,
    *,
    allowance_s: float,
    uuids: Sequence[str],
    node: int = 0,
    meeting: tuple[str, int] | None = None,
    is_enough: IsEnough = lambda reader: False,
    guard: Guard | None = None,
) -> Iterator[Processes]:
    """`meeting` is where rank 0 listens, if the launch spans nodes. A command needs no agent."""
    request, plan = replace(request, **dict(trial.variant)), plan.for_trial(trial)
    is_script, is_hooked = request.job.kind == "script", request.job.is_hooked
    with ExitStack() as stack:
        scratch = tempfile.mkdtemp(prefix="scalebench-", dir=agent.scratch if agent else None)
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        if is_script:
            environ, words = _for_script(request, plan, trial, node, meeting)
        elif agent:
            environ, words = environment.for_ranks(meeting), []
        else:
            environ, ids = environment.for_command(plan, trial.devices)
            words = placeholders.fill(request, trial.devices, plan.batch_size(trial), ids)
        if is_hooked:
            environ |= {LAUNCH: scratch, "OMP_NUM_THREADS": str(plan.threads)}
        protected = None
        if guard:
            is_kept = not (agent and folder.is_relative_to(agent.scratch))
            name = folder.name if is_kept else f"{trial.task}-{folder.name}"
            through = [folder, agent.scratch] if agent else [folder]
            protected = stack.enter_context(guard.launch(name, Path(scratch), through))
            environ |= protected.layer.environ
        if is_hooked or diversion.VARIABLE in environ:
            environ = with_site_hook(environ)
        inherited = agent.environ if agent and not is_hooked else environment.for_ranks()
        launch = Launch(
            trial=trial,
            request=request,
            plan=plan,
            folder=str(folder.resolve()),
            allowance_s=allowance_s,
            words=tuple(words),
            cwd=request.job.cwd or os.getcwd(),
            environ=environment.changes(inherited, environ),
            scratch=scratch,
            node=node,
            store=meeting,
            protection=protected.layer.entrance if protected else None,
        )
        telemetry = stack.enter_context(closing(Telemetry(folder, uuids, node)))
        processes: Processes
        if agent is None:
            processes = LoggedCommand(launch, telemetry, is_enough)
        elif is_hooked:
            processes = HookedRanks(launch, telemetry)
        else:
            processes = LocalRanks(launch, telemetry, agent)
        stack.callback(processes.kill)
        stack.enter_context(processes.pauses.watching(telemetry.record))
        yield processes
        if protected and any(processes.codes.get(rank) != 0 for rank in processes.ranks):
            protected.failure = protecting.last_output(folder)
        elif protected:
            protected.only_prepares = trial.task in ("probe", "describe")


def _for_script(
    request: Request, plan: Plan, trial: Trial, node: int, meeting: tuple[str, int] | None
) -> tuple[dict[str, str], list[str]]:
    """Its variables, those that lead its line included; and the rest of the line."""
    ranks = len(plan.ranks_on(node, trial.devices))
    # Only the chosen devices are visible to a script, so they count from 0.
    ids = ",".join(map(str, range(ranks)))
    # A command gets a count that it was meant for even when only the devices are looked at.
    devices = plan.sizes[0] if trial.task == "probe" else trial.devices
    words = placeholders.fill(request, devices, plan.batch_size(trial), ids)
    variables = {n: v for n, v in launchers.variables_of(words).items() if n not in VISIBILITY}
    environ = environment.for_ranks(meeting, variables | placeholders.fixed_variables(request))
    if trial.task != "probe":
        environ |= showing_only(plan.device, plan.device_ids[:ranks], environ)
    return environ, launchers.split_variables(words)[1]
