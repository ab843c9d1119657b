"""What a table's headers mean, in English and Chinese."""

import functools
import re
from dataclasses import dataclass
from typing import Literal

from scalebench.settings.declarations import Scope

Kind = Literal[
    "ignored", "accumulation", "per_node", "nodes",
    "global_batch", "batch_size", "time", "rate", "devices",
    "series", "model", "card", "precision", "unit", "other",
]  # fmt: skip

_DEVICE = r"(?:[gnxt]pu|gcu|mlu|card|device|accelerator|chip|replica)"
_EACH = rf"(?:per|each|/) ?(?:{_DEVICE}|rank|worker)|single {_DEVICE}|单卡|每卡|每张卡|/ ?卡"
_ALL = r"total|global|overall|aggregate|\ball\b|\bsum\b|总|全局|整体|合计"
_STEP = r"(?:step|iter\w*|it|batch)"
_MULTIPLES = {"k": 1e3, "t": 1e3, "千": 1e3, "万": 1e4, "m": 1e6}
_RATE_UNIT = re.compile(
    r"([km千万])? ?(?:[fi]ps|(?:im|samp|seq|tok|word|frame|exam|sent)\w*|[张帧条个]|样本)?"
    r" ?(?:(?:/|per) ?(?:s|sec|second|秒))?\*?"
)
# The first that fits holds.
_KINDS: tuple[tuple[Kind, str], ...] = (
    (
        "ignored",
        r"speed ?up|linear|efficien|scaling|ratio\b|ideal|\butil|memory|\bmem\b|\bacc\b|accuracy|"
        r"repeat|trial|seed|^rank$|^run (?:id|no|#)|次数|"
        r"loss|source|\burl|\bnotes?\b|comment|remark|\bdate|\bstd|\bmin\b|\bmax\b|reader|"
        r"\bdata (?:time|wait|cost|load)|epoch|price|加速比|线性|效率|利用率|显存|备注|准确|理想",
    ),
    (
        "per_node",
        rf"^(?:{_DEVICE}s?|nproc) ?(?:per|/) ?(?:node|host|machine)$|"
        r"每[节机]\w*卡数|单机卡数",
    ),
    (
        "nodes",
        r"^(?:# ?|n ?|num(?:ber)? (?:of )?)?(?:nodes?|machines?|hosts?)(?: count| num)?$|"
        r"节点|机器数",
    ),
    (
        "time",
        rf"{_STEP} ?(?:time|cost|latency|duration|m?s\b|seconds)|"
        rf"\b(?:time|m?s|secs?|seconds) ?(?:\(\w+\) ?)?(?:per|/) ?{_STEP}\b|"
        r"[每单]步|步[时耗]|迭代[时耗]|秒 ?/ ?步",
    ),
    ("ignored", rf"\b{_STEP}s? ?(?:per|/) ?s|(?:per|/) ?(?:min|h|day|分|小?时)"),
    ("accumulation", r"accum|累[积计]"),
    (
        "rate",
        r"\b(?:fps|ips|qps|sps|wps)\b|fps|throughput|\bspeed\b|\brate\b(?<!learning rate)|"
        r"(?:per|/) ?(?:s|sec|second)\b|吞吐|速度|帧率|性能|每秒|/ ?秒",
    ),
    ("ignored", r"\btime\b|hours?|minutes|duration|耗时|时[间长]"),
    ("global_batch", rf"(?:{_ALL}|effective) ?(?:batch|bs\b|批)|\bgbs\b"),
    ("batch_size", r"batch|\bbsz?\b|批"),
    (
        "devices",
        rf"^(?:# ?(?:of )?|n ?|no\.? (?:of )?|num(?:ber)? ?(?:of )?|total )?{_DEVICE}\(?s?\)?"
        r" ?(?:count|num|number|used|#|\(n\))?$|^n$|^ranks$|world size|"
        r"卡数|(?:设备|gpu|[显加]\w*卡) ?[个数]",
    ),
    ("series", r"^(?:series|name|label|run|experiment|case|framework)$|系列|名称|框架"),
    ("card", rf"hardware|{_DEVICE} (?:type|name|model)|硬件|型号"),
    ("model", r"model|network|模型|网络"),
    ("precision", r"precision|dtype|精度"),
    ("unit", r"^units?$|单位"),
)


@dataclass(frozen=True)
class Column:
    index: int
    header: str
    kind: Kind
    scope: Scope | None

    @property
    def seconds(self) -> float | None:
        """The unit of a time, where the header gives it."""
        return seconds_in(_plain(self.header))

    @property
    def multiple(self) -> float:
        """Of a rate in thousands or the like."""
        match = re.search(r"\b(k|thousands?|m|millions?)\b|[千万]", _plain(self.header))
        return _MULTIPLES[match[0][0]] if match else 1.0

    @property
    def unit(self) -> str | None:
        """What a rate counts, if that is not samples."""
        match = re.search(r"tokens?|words?|[gtp]flop", _plain(self.header))
        return f"{match[0]}/s" if match else None


def _plain(header: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", header)
    return " ".join(re.sub(r"[_:-]", " ", spaced.lower()).split())


def rate_multiple(unit: str) -> float | None:
    """For the text after a rate's number; None unless that is so many samples a second."""
    match = _RATE_UNIT.fullmatch(re.sub(_EACH, "", unit).strip())
    return _MULTIPLES.get(match[1] or "", 1.0) if match else None


def seconds_in(text: str) -> float | None:
    if re.search(r"\b[u\u03bc]s\b|微秒", text):
        return 1e-6
    if re.search(r"\bmin(?:ute)?s?\b|分钟", text):
        return 60.0
    if re.search(r"\b(?:ms|msecs?|milliseconds?)\b|毫秒", text):
        return 0.001
    return 1.0 if re.search(r"\b(?:s|secs?|seconds?)\b|秒", text) else None


def scope_in(text: str) -> Scope | None:
    return "per-device" if re.search(_EACH, text) else "total" if re.search(_ALL, text) else None


@functools.lru_cache(maxsize=1 << 14)
def _meaning(header: str) -> tuple[Kind, Scope | None]:
    text = _plain(header[:200])
    if not any(map(str.isalpha, text)):
        return "other", None
    kinds = (kind for kind, pattern in _KINDS if re.search(pattern, text))
    return next(kinds, "other"), scope_in(text)


def column(index: int, header: str) -> Column:
    return Column(index, header, *_meaning(header))
