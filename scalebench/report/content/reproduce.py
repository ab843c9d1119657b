"""How a sweep was made: its settings, its machine, and the command that makes it again."""

import shlex
from collections import Counter

from scalebench.report.content import saved
from scalebench.report.document import Code, Pairs, Section, Text
from scalebench.results import Report
from scalebench.settings.wording import command_line, whole_command
from scalebench.text import humanize

_MOST_HOSTS = 8


def settings_section(report: Report) -> Section:
    request, built, machine = report.request, report.workload, report.machine
    plan = None if request.job.is_logged else report.plan
    precisions = ", ".join(saved.stated_in_logs(report, "precision"))
    rows = {
        "Target": request.job.target if report.command != "import" else None,
        "Working folder": request.job.cwd,
        "Model": ", ".join(saved.stated_in_logs(report, "model")),
        "Training": saved.training_settings(report) if plan else precisions,
        "Parameters": built and f"{built.parameters:,}",
        "Devices": ", ".join(saved.card_names(report)),
        "Transports": ", ".join(sorted({name for p in report.points for name in p.transports})),
        "Nodes": _nodes(report) if report.nodes else None,
    }
    if machine:
        cores = humanize.count(machine.cores, "usable core")
        host = [machine.host, machine.cpu, cores, humanize.size(machine.memory_bytes)]
        versions = {"Python": machine.python, "driver": machine.driver}
        versions |= report.hardware.versions if report.hardware else {}
        rows |= {
            "Host": ", ".join(filter(None, host)),
            "System": machine.system,
            "Software": ", ".join(f"{name} {it}" for name, it in versions.items() if it),
            "Environment": " ".join(f"{name}={it}" for name, it in machine.environ.items()),
        }
    rows |= {"Saved in": report.folder, "Made": report.created, "scalebench": report.tool_version}
    pairs = Pairs([(name, Text(str(value))) for name, value in rows.items() if value])
    blocks = [Code(reproducing_command(report)), pairs]
    return Section("settings", "Settings, and how to reproduce it", blocks)


def _nodes(report: Report) -> str:
    hosts = [node.machine.host for node in report.nodes]
    if len(hosts) > _MOST_HOSTS:
        hosts[_MOST_HOSTS:] = [f"{len(hosts) - _MOST_HOSTS} more"]
    cards = Counter(c.name for node in report.nodes for c in node.hardware.cards if c.name)
    held = ", ".join(f"{count} \u00d7 {name}" for name, count in cards.items())
    return humanize.series(hosts) + (f"; {held}" if held else "")


def reproducing_command(report: Report) -> str:
    """With only the flags that differ from the defaults."""
    job = report.request.job
    if report.command == "import":
        words = ["import", *_imported_files(report), *command_line(report.request, job, "import")]
        return shlex.join(["scalebench", *words])
    return whole_command("watch" if report.command == "watch" else "run", report.request, job)


def _imported_files(report: Report) -> list[str]:
    logs = [(point, point.log) for point in report.points if point.log]
    if logs and logs[0][1].format == "table":
        return list(logs[0][1].files)
    return [f"{point.devices}={file}" for point, log in logs for file in log.files]
