"""What is asked for: a job and its settings."""

from typing import Any

from msgspec.structs import replace

from scalebench.settings import masking
from scalebench.settings.declarations import FLAGS, Settings
from scalebench.settings.job import Job, JobKind


class Request(Settings, frozen=True, kw_only=True):
    job: Job

    def masked(self) -> "Request":
        job = replace(self.job, words=masking.masked_words(self.job.words))
        return replace(self, job=job, options=masking.masked_options(self.options))


def values_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in FLAGS}


def defaults_for(kind: JobKind) -> Settings:
    # The controlled windows interfere with a loop that is the user's own, so they are opt-in.
    return Settings(explain=kind not in ("script", "command", "logs"))
