"""The step lines that frameworks print, and what their figures mean. docs/import.md lists them."""

import re
from dataclasses import dataclass

from scalebench.errors import UsageError, did_you_mean
from scalebench.records import Meaning
from scalebench.text import humanize

NUMBER = r"[-+]?(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?"
EXAMPLE_PATTERN = r"--pattern 'step (?P<step>\d+).* (?P<step_s>\S+) s/step'"
_COUNTS = ("epoch", "step", "of", "batch_size", "global_batch", "devices", "samples")


def _pattern(template: str) -> re.Pattern[str]:
    """In a template, <name> is a number for that field, and a space is any run of blanks."""

    def group(match: re.Match[str]) -> str:
        digits = r"\d{1,15}" if match[1] in _COUNTS else NUMBER
        return f"(?P<{match[1]}>{digits})"

    return re.compile(re.sub(r"(?<!\?P)<(\w+)>", group, template.replace(" ", r"\s{0,40}")))


@dataclass(frozen=True)
class Format:
    name: str
    took: str
    meaning: Meaning
    hint: str
    """Plain text in every step line, which spares most lines the patterns."""
    line: re.Pattern[str]
    fields: tuple[re.Pattern[str], ...] = ()
    """Each is sought on its own, since versions differ in their order."""
    facts: tuple[re.Pattern[str], ...] = ()
    """Sought before the first step; groups are named as the fields of Source."""
    evaluation: tuple[str, ...] = ()
    """Marks an evaluation, whose time the next step line includes."""


def _format(
    name: str,
    took: str,
    meaning: Meaning,
    hint: str,
    line: str,
    *fields: str,
    facts: tuple[str, ...] = (),
    evaluation: tuple[str, ...] = (),
) -> Format:
    compiled = tuple(map(_pattern, fields)), tuple(map(_pattern, facts))
    return Format(name, took, meaning, hint, _pattern(line), *compiled, evaluation)


_LOSS = r"""(?<![\w.])[Ll]oss['"]?: ['\[]?<loss>"""
_PADDLE = (r"batch_cost: <step_s>", r"(?:reader|data)_cost: <data_s>", r"\bips: <fps>", _LOSS)
_CARD = r"GPU [\d,]{1,200}: (?P<card>[\w][\w\x20-]{2,60})"
_MM_FACTS = (
    r"samples_per_gpu=(?<!(?:val|est)_dataloader=dict\(samples_per_gpu=)<batch_size>",
    r"train_dataloader = dict\([\s\S]{0,200}?\bbatch_size=<batch_size>",
    r"GPU number: <devices>",
    r"Loaded <samples> images",
    _CARD,
)
_MM_TOOK = "time and data_time, means over the steps since the line before"
_MM_EVALUATION = ("(val)", '"mode": "val"')
_PER_INTERVAL = "batch_cost and ips, per device, means over the steps since the line before"

FORMATS = (
    _format(
        "PaddleClas, static graph",
        "batch_cost and ips, per device; they are running means, so lines were differenced",
        # Its meters start anew at step 5 of every epoch.
        Meaning("per-device", "running", origin=5),
        "train step:",
        r"epoch:<epoch> train step:<step>",
        *_PADDLE,
    ),
    _format(
        "PaddleClas",
        "batch_cost and ips, per device",
        Meaning("per-device", "either", origin=5),
        "[Train][Epoch",
        r"\[Train\]\[Epoch <epoch>/\d+\]\[Iter: <step>/<of>\]",
        *_PADDLE,
    ),
    _format(
        "PaddleSeg",
        _PER_INTERVAL,
        Meaning("per-device"),
        "[TRAIN]",
        r"\[TRAIN\] epoch[:=] <epoch>, iter[:=] <step>/<of>",
        r"batch_cost[:=] <step_s>",
        r"reader_cost[:=] <data_s>",
        r"\bips: <fps>",
        _LOSS,
        facts=(r"GPUs used: <devices>", r"^batch_size: <batch_size>", _CARD),
    ),
    _format(
        "PaddleDetection 2",
        _PER_INTERVAL,
        Meaning("per-device", origin=0, carries=True),
        "data_cost",
        r"Epoch: \[<epoch>\] \[ <step>/<of>\]",
        *_PADDLE,
    ),
    _format(
        "PaddleDetection 0.4",
        "time, the mean seconds per step since the line before",
        Meaning(),
        "iter: ",
        r"\biter: <step>, lr: ",
        r", time: <step_s>",
        _LOSS,
    ),
    _format(
        "PaddleNLP or PaddleOCR",
        "avg_batch_cost and avg_samples, per device, means since the line before; not ips",
        Meaning("per-device", dilutes=True),
        "avg_batch_cost",
        r"(?:to[tb]al step|global[_\s]step|\biter):? <step>",
        r"avg_batch_cost: <step_s>",
        r"avg_reader_cost: <data_s>",
        r"avg_samples: <batch>",
        r"epoch: \[?<epoch>",
        _LOSS,
    ),
    _format(
        "PaddleOCR 2.0",
        _PER_INTERVAL,
        Meaning("per-device"),
        ", samples: ",
        r"epoch: \[<epoch>/\d+\], iter: <step>",
        *_PADDLE,
    ),
    _format(
        "NVIDIA DLLogger",
        "each iteration's total_ips, all devices together; not compute_ips, nor the summary",
        Meaning("total"),
        "DLL ",
        r"DLL [\d-]+ [\d:.]+ - (?:Epoch: <epoch>)? Iteration: <step>",
        r"(?<![\w.])(?:train\.total_ips|total_ips|train\.ips) : <fps>",
        r"(?<![\w.])(?:train\.)?data_time : <data_s>",
        r"(?<![\w.])(?:train\.)?loss : <loss>",
        # Other examples' batch_size is all devices'; the one with a world_size gives each's.
        facts=(
            r"PARAMETER .{0,2000}?\bbatch_size : <batch_size>.{0,4000}?\bworld_size : <devices>",
            r"PARAMETER .{0,2000}?\b(?:arch|network) : (?P<model>[\w.-]{1,60})",
        ),
    ),
    _format(
        "NVIDIA DLLogger, JSON",
        "each iteration's total_ips, all devices together; not compute_ips, nor the summary",
        Meaning("total"),
        "DLLL ",
        r'DLLL \{.{0,400}?"step": \[<epoch>, <step>\]',
        r'"(?:train\.total_ips|total_ips|train\.ips)": <fps>',
        r'"(?:train\.)?data_time": <data_s>',
        r'"(?:train\.)?loss": <loss>',
        facts=(
            r'"PARAMETER".{0,2000}?"batch_size": <batch_size>.{0,4000}?"world_size": <devices>',
        ),
    ),
    _format(
        "mmcv or mmengine",
        _MM_TOOK,
        Meaning(last_saves=True),
        "data_time: ",
        r"(?:Epoch(?:\(train\))? \[<epoch>\]|Iter(?:\(train\))? )\[ <step>/<of>\]",
        r"(?<![\w.])time: <step_s>",
        r"data_time: <data_s>",
        _LOSS,
        facts=_MM_FACTS,
        evaluation=_MM_EVALUATION,
    ),
    _format(
        "mmcv or mmengine, JSON",
        _MM_TOOK,
        Meaning(last_saves=True),
        '"data_time"',
        r'\{(?:"mode": "train"|"(?:base_)?lr": ).{0,4000}?"(?:iter|step)": <step>',
        r'"epoch": <epoch>',
        r'"time": <step_s>',
        r'"data_time": <data_s>',
        r'"loss": <loss>',
        facts=(*_MM_FACTS, r"gpu_ids = range\(0, <devices>\)"),
        evaluation=_MM_EVALUATION,
    ),
    _format(
        "timm",
        "the rate in brackets, all devices together; it is a running mean, so lines were "
        "differenced",
        Meaning("total", "running", origin=0),
        "Train: ",
        r"Train: <epoch> \[ <step>/<of>",
        r"/s \(<step_s>s, <fps>/s\)",
        r"Data: [\d.]+ \(<data_s>\)",
        _LOSS,
    ),
    _format(
        "torchvision references",
        "time and data, means of the last 20 steps; not img/s, which omits the wait for data",
        Meaning(None, "running", window=20, origin=0),
        "eta: ",
        r"Epoch: \[<epoch>\] \[ <step>/<of>\] eta: ",
        r"(?<![\w.])time: <step_s>",
        r"(?<![\w.])data: <data_s>",
        _LOSS,
        facts=(
            r"Namespace\(.{0,4000}?\bbatch_size=<batch_size>",
            r"Namespace\(.{0,4000}?\bworld_size=<devices>",
            r"Namespace\(.{0,4000}?\bmodel='(?P<model>[\w.-]{1,60})'",
        ),
    ),
    _format(
        "Megatron",
        "elapsed time per iteration and the global batch; not DeepSpeed's timer lines",
        Meaning("total"),
        "elapsed time per iteration",
        r"iteration <step>/ <of> \|",
        r"elapsed time per iteration \((?:ms\): <step_ms>|s\): <step_s>)",
        r"global batch size: <batch>",
        r"lm loss: <loss>",
        facts=(r"using world size: <devices>",),
    ),
    _format(
        "Loss at epoch",
        "period, as the seconds of one step",
        Meaning(),
        "period:",
        r"Loss at epoch <epoch> step <step>: \[?<loss>",
        r"period: <step_s>",
    ),
    _format(
        "OneFlow-Benchmark",
        "samples/s, all devices together, a mean over the steps since the line before",
        Meaning("total"),
        "samples/s:",
        r"train: epoch <epoch>, iter <step>",
        r"samples/s: <fps>",
        _LOSS,
    ),
    _format(
        "OneFlow models",
        "throughput, a mean over the steps since the line before",
        Meaning(),
        "throughput:",
        r"\[train\], epoch: <epoch>/\d+, iter: <step>/<of>",
        r"throughput: <fps>",
        _LOSS,
    ),
)

GROUPS = ("fps", "step_s", "step_ms", "data_s", "data_ms", "step", "epoch", "batch", "loss")
ALIASES = {
    **dict.fromkeys(("ips", "rate", "throughput", "speed", "samples_per_s"), "fps"),
    **dict.fromkeys(("time", "step_time", "seconds", "time_s", "batch_cost"), "step_s"),
    **dict.fromkeys(("data", "data_time", "reader", "reader_s", "reader_cost"), "data_s"),
    **dict.fromkeys(("iter", "iteration"), "step"),
    **dict.fromkeys(("batch_size", "samples"), "batch"),
    "time_ms": "step_ms",
}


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
    speeds = [name for name in names if name in GROUPS[:3]]
    if not speeds:
        raise UsageError("--pattern needs a group named fps, step_s or step_ms.", remedy)
    took = f"{humanize.series(speeds)}, each as a mean over the steps since the line before"
    return Format("your pattern", took, Meaning(), "", line)
