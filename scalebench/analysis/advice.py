"""Words a change of setting for the job at hand: as our flag, as PyTorch, or in plain words."""

from dataclasses import dataclass

from scalebench.records import Built
from scalebench.settings import placeholders
from scalebench.settings.checks import written
from scalebench.settings.declarations import FLAGS, flag
from scalebench.settings.flag import Argument, Call
from scalebench.settings.request import Request
from scalebench.settings.wording import shown
from scalebench.text.stack_frames import without_text

_BATCHES = ("batch_size", "global_batch_size")


@dataclass(frozen=True)
class Advice:
    request: Request
    built: Built | None = None
    """None if no rank has described the job."""

    def change(self, name: str, value: object) -> str:
        """A clause that begins with its verb, such as `use --workers 4`."""
        declared = FLAGS[name]
        if self.takes_flag(name):
            if not isinstance(value, bool):
                return f"use {flag(name)} {shown(value)}"
            if value is False and getattr(Request(job=self.request.job), name) is False:
                return f"drop {flag(name)}"
            return f"add {written(name, value)}"
        spelling = None if self.request.job.is_logged else declared.in_torch
        if isinstance(spelling, Argument):
            place = self.place(spelling.call)
            code = f"{spelling.call}(..., {spelling.keyword}={value!r})"
            return f"write `{code}`" + (f" at {without_text(place)}" if place else "")
        code_for_value = spelling if isinstance(spelling, str | None) else spelling.get(value)
        if code_for_value and value is False and "{}" not in code_for_value:
            return f"remove `{code_for_value}`"
        if code_for_value:
            return f"use `{code_for_value.format(value)}`"
        if isinstance(value, bool):
            return f"turn {shown(value)} {declared.noun}"
        return f"set {declared.noun} to {shown(value)}"

    def name(self, name: str) -> str:
        """What the user knows a setting as, for advice that gives no value."""
        spelling = FLAGS[name].in_torch
        if self.takes_flag(name):
            return flag(name)
        if isinstance(spelling, Argument) and not self.request.job.is_logged:
            return f"the {spelling.call}'s {spelling.keyword}"
        return str(FLAGS[name].noun)

    def takes_flag(self, name: str) -> bool:
        """Whether our flag changes this job. Some flags only describe a script or a log."""
        job, spelling = self.request.job, FLAGS[name].in_torch
        if name in _BATCHES:
            return job.is_workload or placeholders.names_batch(job.words)
        is_loaders = isinstance(spelling, Argument) and spelling.call == "DataLoader"
        if is_loaders and self.built and self.built.loader.kind == "ready":
            return False
        return job.is_workload

    def place(self, call: Call) -> str | None:
        """The line of the user's that builds the job's loader or its wrapper."""
        if self.built is None:
            return None
        return self.built.loader.where if call == "DataLoader" else self.built.wrapper_where

    def now(self, name: str) -> object:
        """The value that the job has; None if it is not known."""
        asked = getattr(self.request, name) if self.takes_flag(name) else None
        if asked is not None or self.built is None:
            return asked
        loader = self.built.loader
        seen = {"workers": loader.workers, "prefetch": loader.prefetch}
        seen |= {"grad_accum": self.built.passes, "persistent_workers": loader.persistent}
        return {**seen, **self.built.seen_settings}.get(name)


def cheaper_samples(has_cards: bool) -> str:
    moved = (
        ", decode or augment on the device" if has_cards else ", prepare them once and save them"
    )
    return f"make samples cheaper (store smaller ones{moved})"


def sentence(*clauses: str) -> str:
    """Alternatives, the best first."""
    *first, last = clauses
    text = "; ".join([*first, f"or {last}"]) if first else last
    return f"{text[0].upper()}{text[1:]}."
