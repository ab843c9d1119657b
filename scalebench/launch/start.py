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
from scalebench.launch.telemetry import Telemetry
from scalebench.protection import diversion
from scalebench.protection.guard import Guard
from scalebench.settings import placeholders
from scalebench.settings.environment import showing_only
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
    ranks = len(plan.ranks_on(node, trial.devices))
    runs_script = request.job.kind == "script" and trial.task != "probe"
    is_hooked = runs_script and request.job.has_launcher
    with ExitStack() as stack:
        scratch = tempfile.mkdtemp(prefix="scalebench-", dir=agent.scratch if agent else None)
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        # Only the chosen devices are visible to a script, so they count from 0.
        environ, ids = environment.for_ranks(meeting), ",".join(map(str, range(ranks)))
        if runs_script:
            environ |= showing_only(plan.device, plan.device_ids[:ranks], environ)
        if is_hooked:
            environ["SCALEBENCH_LAUNCH"] = scratch
        if agent is None:
            environ, ids = environment.for_command(plan, trial.devices)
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
            words=tuple(placeholders.fill(request, trial.devices, plan.batch_size(trial), ids)),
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
        yield processes
        if protected and any(processes.codes.get(rank) != 0 for rank in processes.ranks):
            protected.failure = protecting.last_output(folder)
        elif protected:
            protected.only_prepares = trial.task == "describe"
