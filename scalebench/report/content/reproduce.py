"""The command that makes a run again, with only the flags that differ from the defaults."""

import shlex

from scalebench.results import Report
from scalebench.settings.wording import command_line


def reproducing_command(report: Report) -> str:
    job = report.request.job
    if report.command == "import":
        words = ["import", *_imported_files(report), *command_line(report.request, job, "import")]
    elif job.is_workload:
        words = ["run", job.target, *command_line(report.request, job, "run")]
    else:
        from_log = ["--from-log"] if job.kind == "command" else []
        words = ["run", *from_log, *command_line(report.request, job, "run"), "--", *job.words]
    return shlex.join(["scalebench", *words])


def _imported_files(report: Report) -> list[str]:
    logs = [(point, point.log) for point in report.points if point.log]
    if logs and logs[0][1].format == "table":
        return list(logs[0][1].files)
    return [f"{point.devices}={file}" for point, log in logs for file in log.files]
