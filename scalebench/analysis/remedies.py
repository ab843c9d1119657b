"""What to do about a failed launch, worded for the job at hand."""

import re

from scalebench.analysis.advice import Advice, sentence
from scalebench.records import (
    Ending,
    Raised,
)
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData

_READ_LOG = "Read the rank's log."
_SIGNALS = {
    "SIGILL": "A library may be built for another CPU; running out of memory can look so too.",
    "SIGSEGV": "Native code crashed; the log has the Python stack at that moment.",
    "SIGABRT": "A native library gave up; the log has its message.",
}
_FULL_SHARED_MEMORY = re.compile(r"(?s)(</torch_|shared memory|/dev/shm).*No space left")
_SHARED_MEMORY = re.compile("shared memory|Bus error|unable to write to file </torch|/dev/shm/nccl")


def known_remedy(data: TrialData, request: Request) -> str | None:
    """For a launch whose logs are not kept: what to do about its error, if that is known."""
    if data.ending and data.ending.refused_write:
        return way_past_protection(data.ending)
    first = min(data.all(Raised), key=lambda error: error.at_s, default=None)
    return for_error(first, Advice(request, data.built)) if first else None


def for_error(error: Raised, advice: Advice) -> str | None:
    return error.remedy or for_message(error.message, advice)


def for_message(message: str, advice: Advice) -> str | None:
    """The remedy for an error that torch or the system is known to give."""
    if "Expected to have finished reduction" in message:
        action = "Some parameters get no gradient: remove them"
        if not advice.now("find_unused_parameters"):
            action += f", or {advice.change('find_unused_parameters', True)}"
        return action + "."
    if _FULL_SHARED_MEMORY.search(message):
        return _enlarge_shared_memory("is", advice)
    if _SHARED_MEMORY.search(message):
        return _enlarge_shared_memory("may be", advice)
    if re.search("DataLoader worker.*(killed|exited)", message):
        return (
            f"A loader worker died, perhaps out of memory: lower {advice.name('workers')}. "
            f"To see its error, {advice.change('workers', 0)}."
        )
    if "only for scalar outputs" in message:
        return "Have the loss return one number, such as a mean."
    if "Too many open files" in message:
        return f"Raise the limit with `ulimit -n`{_or_fewer_workers(advice)}."
    if re.search("Duplicate GPU|Ranks are using the same GPU", message):
        is_ours = advice.request.job.kind not in ("script", "command")
        cure = "correct --device-ids" if is_ours else "choose each rank's device by LOCAL_RANK"
        return f"Two ranks share a card: {cure}."
    return None


def for_signal(name: str, advice: Advice) -> str:
    if name == "SIGKILL":
        return f"It may have run out of memory: try a smaller batch{_or_fewer_workers(advice)}."
    if name == "SIGBUS":
        return _enlarge_shared_memory("may be", advice)
    return _SIGNALS.get(name, _READ_LOG)


def smaller_batch(data: TrialData, request: Request) -> str:
    batch, advice = data.batch_size, Advice(request, data.built)
    if request.job.kind == "collectives":
        return "Lower --max-bytes."
    if not advice.takes_flag("batch_size"):
        return "Halve the script's own batch size."
    if batch == 1:
        options = []
        if request.job.is_workload:
            # On an accelerator the default precision is a mixed one.
            if request.precision in ("fp32", "tf32"):
                options.append(advice.change("precision", "bf16"))
            if request.strategy == "ddp" and data.trial.devices > 1:
                options.append(advice.change("strategy", "fsdp"))
        return "The batch is already 1. " + sentence(*options, "use a smaller input or model")
    if not request.global_batch_size:
        largest = ", or find the largest that fits with --batch-size max"
        return f"Try --batch-size {batch // 2}{largest if request.job.is_workload else ''}."
    halve = f"Try a batch of {batch // 2}: --global-batch-size {request.global_batch_size // 2}"
    accumulate = advice.change("grad_accum", request.grad_accum * 2)
    return f"{halve}. To keep the global batch, {accumulate} instead."


def way_past_protection(ending: Ending) -> str:
    if ending.protection == "landlock":
        return (
            "If the job runs alone, the cause is Landlock, which protects your files here: only "
            "Python's own file functions are diverted to the run folder. Have the job write this "
            "file under $TMPDIR, or pass --write-in-place to let it change your files."
        )
    return (
        "If the job runs alone, the cause is the overlay that protects your files. Set "
        "SCALEBENCH_PROTECTION=landlock, or pass --write-in-place to let the job change your files."
    )


def _enlarge_shared_memory(verb: str, advice: Advice) -> str:
    return f"/dev/shm {verb} full: enlarge it (docker: --shm-size){_or_fewer_workers(advice)}."


def _or_fewer_workers(advice: Advice) -> str:
    return "" if advice.now("workers") == 0 else f", or lower {advice.name('workers')}"
