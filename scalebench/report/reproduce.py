"""The command that makes a run again, with only the flags that differ from the defaults."""

import shlex

from scalebench.results import Report
from scalebench.spec import Request, flag

_NOT_FLAGS = ("target", "script", "cwd", "from_log")
_IMPORT_FLAGS = (
    "batch_size",
    "global_batch_size",
    "fps_is",
    "pattern",
    "warmup",
    "files_are",
    "series",
    "decimal",
)


def reproducing_command(report: Report) -> str:
    request = report.request
    if report.command == "import":
        words = ["import", *_imported_files(report), *_flags(request, _IMPORT_FLAGS)]
    else:
        names = tuple(name for name in Request.__struct_fields__ if name not in _NOT_FLAGS)
        flags = ["--from-log"] * request.from_log + _flags(request, names)
        script = ["--", *request.script]
        words = ["run", *flags, *script] if request.script else ["run", request.target, *flags]
    return shlex.join(["scalebench", *words])


def _imported_files(report: Report) -> list[str]:
    logs = [(point, point.log) for point in report.points if point.log]
    if logs and logs[0][1].format == "table":
        return list(logs[0][1].files)
    return [f"{point.devices}={file}" for point, log in logs for file in log.files]


def _flags(request: Request, names: tuple[str, ...]) -> list[str]:
    defaults = Request(target="", explain=not request.script)
    words = []
    for name in names:
        value = getattr(request, name)
        if value == getattr(defaults, name):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [word for text in _values(name, value) for word in (flag(name), text)]
    return words


def _values(name: str, value: object) -> list[str]:
    """One for each time that the flag is given."""
    if isinstance(value, dict):
        return [f"{key}={text}" for key, text in value.items()]
    if isinstance(value, tuple):
        return list(value) if name == "plugin" else [",".join(map(str, value))]
    return [str(value).removesuffix(".0") if isinstance(value, float) else str(value)]
