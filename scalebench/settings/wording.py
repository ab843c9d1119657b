"""Settings as words: for the command line that repeats a run, a report, and a refusal."""

import shlex
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from scalebench.settings.checks import strategy_allows, written
from scalebench.settings.declarations import FLAGS, Settings, flag
from scalebench.settings.flag import Command, Effect
from scalebench.settings.goal import default_time_budget
from scalebench.settings.job import Job, JobKind
from scalebench.settings.request import Request, defaults_for


def shown(value: object) -> str:
    if value is None or value in ((), {}):
        return "not given"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        return " ".join(f"{key}={each}" for key, each in sorted(value.items()))
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def whole_command(command: Command, settings: Settings, job: Job) -> str:
    """The line to type for this job under these settings."""
    flags = command_line(settings, job, command)
    if job.kind == "command":
        flags.insert(0, "--from-log")
    words = [job.target, *flags] if job.is_workload else [*flags, "--", *job.words]
    return shlex.join(["scalebench", command, *words])


def command_line(settings: Settings, job: Job, command: Command) -> list[str]:
    """The flags that ask for these settings, less those that only repeat a default."""
    defaults = replace(defaults_for(job.kind), time_budget=default_time_budget(settings))
    words = []
    for name, declared in FLAGS.items():
        value = getattr(settings, name)
        if command not in declared.commands or value == getattr(defaults, name):
            continue
        if isinstance(value, bool):
            words.append(written(name, value))
            continue
        texts = [shown(value)]
        if isinstance(value, dict):
            texts = [f"{key}={text}" for key, text in value.items()]
        elif declared.is_repeated:
            texts = list(value)
        words += [word for text in texts for word in (flag(name), text)]
    return words


def variant_in_words(settings: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{name} {shown(value)}" for name, value in settings)


def config_of(request: Request) -> dict[str, object]:
    """What a config file needs for `run` to train as `tune` did. Secrets are left out."""
    job, hidden, defaults = request.job, request.masked(), defaults_for(request.job.kind)
    config: dict[str, object] = {"target": job.target} if job.is_workload else {}
    if job.words and job.words == hidden.job.words:
        config["script"] = list(job.words)
    options = {key: it for key, it in request.options.items() if it == hidden.options[key]}
    for name, declared in FLAGS.items():
        value = options if name == "options" else getattr(request, name)
        is_shared = {"run", "tune"} <= set(declared.commands)
        # These mean something else to `run`, or must be asked for each time.
        is_own = name in ("repeats", "time_budget", "write_in_place")
        if is_shared and not is_own and value != getattr(defaults, name):
            config[flag(name).removeprefix("--")] = value
    return config


def unobserved(settings: Settings, kind: JobKind, *effects: Effect) -> Iterator[tuple[str, object]]:
    """The settings that held as they were asked for, and that only the request tells of."""
    for name, declared in FLAGS.items():
        applies = kind in declared.jobs and strategy_allows(settings, name)
        if applies and declared.alters in effects and not declared.observed:
            yield name, getattr(settings, name)


def in_force(settings: Settings, kind: JobKind) -> list[str]:
    """For a report: those of them that alter the figures, and are not the default."""
    labels = []
    for name, value in unobserved(settings, kind, "work", "speed"):
        if value != getattr(defaults_for(kind), name):
            plain = written(name, value) if isinstance(value, bool) else f"{flag(name)} {{}}"
            labels.append((FLAGS[name].label or plain).format(shown(value)))
    return labels


def terms(request: Request, between_nodes: bool = False) -> dict[str, str]:
    """What two requests must share to be one measurement, by the names that the user knows."""
    request = request.masked()
    found = {"the target": request.job.target, "the command": shown(request.job.words)}
    found["--from-log"] = shown(request.job.kind == "command")
    if not between_nodes:
        found["the working folder"] = shown(request.job.cwd)
    for name, declared in FLAGS.items():
        if declared.alters != "waiting" and not (between_nodes and declared.each_nodes_own):
            found[flag(name)] = shown(getattr(request, name))
    return found
