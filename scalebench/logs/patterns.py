"""--pattern: the user's own format, and a first guess at one for a log that is not known."""

import re
import shlex
from collections import Counter

from scalebench.errors import UsageError, did_you_mean
from scalebench.logs.format import Format
from scalebench.records import Meaning
from scalebench.settings.masking import masked_text
from scalebench.text import humanize

EXAMPLE_PATTERN = r"--pattern 'step (?P<step>\d+).* (?P<step_s>\S+) s/step'"
SPEEDS = ("fps", "step_s", "step_ms", "elapsed_s")
GROUPS = (*SPEEDS, "data_s", "data_ms", "step", "epoch", "batch", "loss")
ALIASES = {
    **dict.fromkeys(("ips", "rate", "throughput", "speed", "samples_per_s"), "fps"),
    **dict.fromkeys(("time", "step_time", "seconds", "time_s", "batch_cost"), "step_s"),
    **dict.fromkeys(("data", "data_time", "reader", "reader_s", "reader_cost"), "data_s"),
    **dict.fromkeys(("iter", "iteration"), "step"),
    **dict.fromkeys(("batch_size", "samples"), "batch"),
    "time_ms": "step_ms",
}

_VALUE = r"(?<![\d.,:])(?P<value>\d[\d,]{0,15}(?:\.\d{1,20})?)(?![\d:])"
_IS = r"""["']?\s{0,3}[:=]?\s{0,9}"""
_RATE = r"(?:samples?|images?|imgs?|examples?|seqs?|sequences?|frames?)(?:/|[ _]per[ _])s\w{0,5}"
_TIME = r"(?<![\w.])(?:(?:step|iter|iteration|batch)[ _]?(?:time|cost)|time|dt|took)"
# The likeliest first.
_GUESSES = [
    (group, re.compile(pattern, re.I))
    for group, pattern in (
        ("step_ms", rf"{_VALUE} ?ms ?/ ?(?:step|it|batch)"),
        ("step_s", rf"{_VALUE} ?s(?:ecs?)? ?/ ?(?:step|it|batch)"),
        ("fps", rf"\b{_RATE}[\"']? ?[:=]\s{{0,9}}{_VALUE}"),
        ("fps", rf"{_VALUE} ?{_RATE}"),
        ("step_ms", rf"{_TIME}(?:_ms| ?\(ms\)){_IS}{_VALUE}"),
        ("step_ms", rf"{_TIME}{_IS}{_VALUE} ?ms"),
        ("step_s", rf"{_TIME}(?:_s| ?\(s\))?{_IS}{_VALUE}"),
        ("fps", rf"\b(?:fps|ips|throughput|speed){_IS}{_VALUE}"),
        ("elapsed_s", rf"\belapsed(?:[ _]time)?{_IS}{_VALUE}"),
    )
]
_COUNTERS = {
    "epoch": re.compile(rf"\bepoch{_IS}\[?\s{{0,9}}(?P<value>\d{{1,9}})(?![\d.])", re.I),
    "step": re.compile(
        rf"(?<![a-z/])(?:step|iter|iteration|it|batch){_IS}\[?\s{{0,9}}(?P<value>\d{{1,9}})(?![\d.])",
        re.I,
    ),
}
_LINES_SEARCHED = 2000
_SHOWN_CHARACTERS = 400


def users_format(pattern: str) -> Format:
    remedy = f"For example: {EXAMPLE_PATTERN}"
    try:
        # Other languages write a named group with no P.
        line = re.compile(re.sub(r"\(\?<(?=\w+>)", "(?P<", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"--pattern is no regular expression: {error}.", remedy) from error
    names = [ALIASES.get(name, name) for name in line.groupindex]
    for name in set(names) - set(GROUPS):
        hint = f"{did_you_mean(name, GROUPS)}The groups are {humanize.series(GROUPS)}."
        raise UsageError(f"--pattern has a group named {name}, which means nothing.", hint)
    speeds = [name for name in names if name in SPEEDS]
    if not speeds:
        message = "--pattern needs a group named fps, step_s, step_ms or elapsed_s."
        raise UsageError(message, remedy)
    if speeds != ["elapsed_s"]:
        took = f"{humanize.series(speeds)}, each as a mean over the steps since the line before"
        return Format("your pattern", took, Meaning(), "", line)
    if "step" not in names:
        raise UsageError("With elapsed_s, --pattern needs a group named step.", remedy)
    took = "elapsed_s over the steps between the lines"
    return Format("your pattern", took, Meaning(mean="elapsed"), "", line)


def suggestion(text: str) -> str | None:
    """The likeliest step line of an unknown format, and the flags that would read it."""
    # From the end, since a log opens with its settings.
    lines = [line[:_SHOWN_CHARACTERS] for line in text.split("\n")[-_LINES_SEARCHED:]]
    shown = {guess: line.strip() for line in lines if (guess := _guess(line))}
    if not shown:
        return None
    ((group, pattern), _), *_ = Counter(filter(None, map(_guess, lines))).most_common(1)
    rest = "Add -b for FPS, and --line-times one-step if a line times only its own step."
    if group == "fps":
        rest = "Add --fps-is per-device or --fps-is total."
    return (
        f"The likeliest step line is `{masked_text(shown[group, pattern])}`. If so, this reads "
        f"it: --pattern {shlex.quote(pattern)} {rest}"
    )


def _guess(line: str) -> tuple[str, str] | None:
    """The group that holds the line's speed, and a pattern for the line."""
    speeds = ((group, match) for group, guess in _GUESSES if (match := guess.search(line)))
    if not (speed := next(speeds, None)):
        return None
    counters = [(name, match) for name, rule in _COUNTERS.items() if (match := rule.search(line))]
    parts, end = [], 0
    for name, match in sorted([speed, *counters], key=lambda pair: pair[1].start()):
        if match.start() >= end:
            digits = r"\d+" if name in _COUNTERS else r"\d[\d,]*\.?\d*"
            before, after = line[match.start() : match.start("value")], line[match.end("value") :]
            after = after[: match.end() - match.end("value")]
            boundary = r"\b" if match.start() == 0 or line[match.start() - 1] != "_" else ""
            parts.append(f"{boundary}{_literal(before)}(?P<{name}>{digits}){_literal(after)}")
            end = match.end()
    return speed[0], ".*?".join(parts)


def _literal(text: str) -> str:
    return r"\s*".join(map(re.escape, re.split(r"\s+", text)))
