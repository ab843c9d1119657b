"""Whether a stored run may be resumed: only the same work, on the same machine, can join it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scalebench.analysis.work.changes import review
from scalebench.launch import digests
from scalebench.records import Header, same_content
from scalebench.settings.request import Request
from scalebench.settings.wording import terms
from scalebench.store.reading import RunData
from scalebench.text import humanize


def obstacles(stored: RunData, request: Request, now: Header) -> list[str]:
    """What forbids resuming the stored run with this request."""
    then = stored.header
    if then.command != now.command or not (then.machine and now.machine):
        return [f"it was made by `scalebench {then.command}`"]
    if stored.unknown_settings:
        return [f"a newer scalebench made it, with {humanize.series(stored.unknown_settings)}"]
    old, new = terms(stored.request), terms(request)
    found = [
        f"{name} was {old[name]} and is now {new[name]}" for name in old if old[name] != new[name]
    ]
    if not found:
        found += _masked_values(then, now)
    if then.workload_sha256 != now.workload_sha256 and then.job.target == now.job.target:
        found.append(f"the {'script' if now.job.kind == 'script' else 'workload file'} has changed")
    else:
        found += _changed_files(stored, request)
    if (then.machine.cpu, then.machine.cores) != (now.machine.cpu, now.machine.cores):
        found.append("the CPU or the number of usable cores has changed")
    if then.machine.environ != now.machine.environ:
        names = {name for name, _ in then.machine.environ.items() ^ now.machine.environ.items()}
        found.append(f"{humanize.series(sorted(names))} changed in the environment")
    return found


def _masked_values(then: Header, now: Header) -> Iterator[str]:
    for name, digest in now.masked_digests.items():
        is_same = same_content(then.masked_digests.get(name), digest)
        if name not in then.masked_digests:
            yield f"the run holds nothing by which to check the masked value in {name}"
        elif is_same is None:
            yield (
                f"the masked value in {name} cannot be checked, which takes the SCALEBENCH_SECRET "
                "or ~/.scalebench/secret that the run was made with"
            )
        elif not is_same:
            yield f"the masked value in {name} has changed"


def _changed_files(stored: RunData, request: Request) -> Iterator[str]:
    """A file that cannot be read here is left to the launch, which may find it elsewhere."""
    named = {name: seen.digest for name, seen in digests.named_files(request).items()}
    for file in review(stored.trials.values(), stored.request).files:
        digest = named.get(file.name)
        if file.is_module:
            with suppress(OSError):
                digest = digests.plain_digest(Path(file.path).read_bytes())
        if digest and (is_same := same_content(file.digest, digest)) is not True:
            yield f"{file.name} {'has' if is_same is False else 'may have'} changed"
