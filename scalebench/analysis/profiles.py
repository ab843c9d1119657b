"""The totals of the ranks' traces become a size's profile."""

import re
from collections import defaultdict
from collections.abc import Sequence

from scalebench.analysis import stats
from scalebench.analysis.failures import profile_failure
from scalebench.analysis.timing import Timing
from scalebench.records import Profiled
from scalebench.results import KernelKind, Profile
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.text import humanize

# The first match decides: a convolution may be an implicit GEMM, and a fused kernel is named
# after all that it replaces.
_KINDS = {
    "communication": r"[nr]ccl|oneccl|^gloo:",
    "compiled": r"^triton_|^Compiled|Compiled Region|CompiledFxGraph",
    "attention": r"attention|flash|fmha|sdpa",
    "normalization": r"norm(?!al)|bn_[fb]w|GammaBeta",
    "convolution": r"conv(?!ert)|fprop|[dw]grad|scudnn|cudnn.*(gemm|Nhwc|Nchw)|winograd|fft2d",
    "matrix product": r"gemm|gemv|nvjet|^Cijk_|^aten::(\w*mm|matmul|_?linear)_?$",
    "optimizer": r"multi_tensor_apply|::_fused_(sgd|ada)|::_foreach_",
    "copy": r"^Mem(cpy|set)|copy",
    "reduction": r"reduce|softmax|pool|^aten::(sum|mean|max|min)$",
    "elementwise": r"elementwise|^aten::(add|sub|mul|div|fill|clamp|[gr]elu|silu|threshold)",
}
_NAMES_PER_KIND = 3


def kind_of(name: str) -> str:
    return next((kind for kind, form in _KINDS.items() if re.search(form, name, re.I)), "other")


def profiled(timings: Sequence[Timing]) -> tuple[Timing, list[Profiled]] | None:
    """The launch whose ranks all finished their profile, and each rank's totals."""
    for timing in timings:
        by_rank = [found for rank in timing.data.ranks if (found := rank.first(Profiled))]
        if len(by_rank) == timing.data.trial.devices:
            return timing, by_rank
    return None


def profile_of(timings: Sequence[Timing]) -> Profile | None:
    if (found := profiled(timings)) is None:
        return None
    timing, by_rank = found
    steps, step_s = by_rank[0].steps, max(each.wall_s / each.steps for each in by_rank)
    # The profiler slows the host and lets the reader catch up, but a kernel takes as long as ever.
    # An operator on the CPU does not, so it is held against the step in which it was timed.
    whole_s = step_s if by_rank[0].idle_s is None else float(timing.step_s.mean())
    busy_s = stats.mean(each.busy_s for each in by_rank)
    last = min(by_rank, key=lambda each: each.all_reduce_s or 0.0)
    all_reduce_s = last.all_reduce_s if len(by_rank) > 1 else None
    is_overlap_known = all_reduce_s and last.hidden_s is not None
    traces = (layout.rank_trace(rank.log.parent, n) for n, rank in enumerate(timing.data.ranks))
    return Profile(
        steps=steps,
        step_s=step_s,
        busy_share=busy_s and min(1.0, busy_s / steps / whole_s),
        all_reduce_s=all_reduce_s and all_reduce_s / steps,
        hidden_share=(last.hidden_s or 0) / (all_reduce_s or 1) if is_overlap_known else None,
        kernels=_kinds(by_rank),
        traces=tuple(map(str, traces)),
    )


def _kinds(by_rank: Sequence[Profiled]) -> tuple[KernelKind, ...]:
    steps = sum(each.steps for each in by_rank)
    times_s: dict[str, float] = defaultdict(float)
    calls: dict[str, float] = defaultdict(float)
    for kernel in (kernel for each in by_rank for kernel in each.kernels if kernel.time_s):
        times_s[kernel.name] += kernel.time_s / steps
        calls[kernel.name] += kernel.calls / steps
    by_kind = defaultdict(list)
    for name in sorted(times_s, key=times_s.__getitem__, reverse=True):
        by_kind[kind_of(name)].append(name)
    kinds = [
        KernelKind(
            kind=kind,
            time_s=(time_s := sum(times_s[name] for name in names)),
            share=time_s / sum(times_s.values()),
            calls=sum(calls[name] for name in names),
            costliest={name: times_s[name] for name in names[:_NAMES_PER_KIND]},
        )
        for kind, names in by_kind.items()
    ]
    return tuple(sorted(kinds, key=lambda kind: -kind.time_s))


def profile_notes(timings: Sequence[Timing], request: Request) -> list[str]:
    """Why a size lacks the profile that was asked for, or a part of it."""
    data, found = timings[0].data, profiled(timings)
    devices = humanize.devices(data.trial.devices)
    if found and found[1][0].busy_s is None:
        return [f"At {devices}, torch.profiler saw the host's operators but none of the kernels."]
    if found or not request.profile:
        return []
    why = "Its first launch ended, or was paused, before the profiled steps were over."
    if data.added:
        why = "An emulated size has none, as its collectives are not real."
    elif failure := profile_failure(data, request):
        why = failure.message
    return [f"There is no profile of {devices}; the figures stand. {why}"]
