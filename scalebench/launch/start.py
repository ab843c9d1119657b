"""Starts one node's share of a launch. Ranks and commands, on every node, all start here."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from scalebench.launch import environment
from scalebench.launch.agent import Agent
from scalebench.launch.command import IsEnough, LoggedCommand
from scalebench.launch.hooked import HookedRanks, with_site_hook
from scalebench.launch.local import LocalRanks
from scalebench.launch.messages import Launch
from scalebench.launch.processes import Processes
from scalebench.launch.telemetry import Telemetry
from scalebench.settings import placeholders
from scalebench.settings.environment import showing_only
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout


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
) -> Iterator[Processes]:
    """`meeting` is where rank 0 listens, if the launch spans nodes. A command needs no agent."""
    request, plan = replace(request, **dict(trial.variant)), plan.for_trial(trial)
    ranks = len(plan.ranks_on(node, trial.devices))
    runs_script = request.job.kind == "script" and trial.task != "probe"
    is_hooked = runs_script and request.job.has_launcher
    with ExitStack() as stack:
        scratch = tempfile.mkdtemp(prefix="scalebench-", dir=agent.scratch if agent else None)
        for temporary in (scratch, folder / layout.SHADOW):
            stack.callback(shutil.rmtree, temporary, ignore_errors=True)
        # Only the chosen devices are visible to a script, so they count from 0.
        environ, ids = environment.for_ranks(meeting), ",".join(map(str, range(ranks)))
        if runs_script:
            environ |= showing_only(plan.device, plan.device_ids[:ranks], environ)
        if is_hooked:
            environ = with_site_hook(environ, scratch)
        if agent is None:
            environ, ids = environment.for_command(plan, trial.devices)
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
