"""Which protection a machine gives a job, found by trying each."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scalebench.errors import UsageError
from scalebench.protection import landlock, places, trees
from scalebench.protection.mounts import is_within, mount_table
from scalebench.protection.overlay import Namespace

Kind = Literal["overlay", "landlock"]
VARIABLE = "SCALEBENCH_PROTECTION"
IN_PLACE = "pass --write-in-place to let the job change your files"
_SYSTEM_AUTOMOUNTS = ("/proc", "/boot", "/efi")


@dataclass(frozen=True)
class Choice:
    kind: Kind
    store: Path
    """An empty folder that can hold what a launch writes."""
    maps_all_ids: bool = True
    why_no_overlay: str | None = None


def choose(job_places: list[str], stores: Sequence[Path]) -> Choice:
    """`stores` are folders to try, best first. Raises UsageError where nothing can protect."""
    wanted = os.environ.get(VARIABLE, "").strip().lower()
    if wanted not in ("", "overlay", "landlock"):
        message = f"{VARIABLE} is {os.environ[VARIABLE]!r}, which is no kind of protection."
        raise UsageError(message, "Set it to overlay or landlock, or unset it.")
    not_asked_for = f"{VARIABLE} is {wanted}"
    overlay: Choice | None = None
    why_no_overlay = not_asked_for
    if wanted != "landlock":
        try:
            overlay, gap = _try_overlay(job_places, stores)
            if wanted or not gap:
                return overlay
            why_no_overlay = gap
        except OSError as error:
            why_no_overlay = f"it cannot be mounted here ({error.strerror or error})"
    why_no_landlock = not_asked_for if wanted == "overlay" else _why_no_landlock(job_places)
    if why_no_landlock is None:
        return Choice("landlock", stores[0], why_no_overlay=why_no_overlay)
    if overlay:
        return overlay  # Its gaps make writes fail; they lose nothing.
    raise UsageError(
        "Nothing here can keep the job from changing your files. "
        f"No overlay: {why_no_overlay}. No Landlock: {why_no_landlock}.",
        f"Remove one of those causes (docs/files.md says how), or {IN_PLACE}.",
    )


def _try_overlay(job_places: list[str], stores: Sequence[Path]) -> tuple[Choice, str | None]:
    """An upper layer cannot lie on a network file system, or on another overlay."""
    store, *others = stores
    try:
        with closing(Namespace(store / "trial", store / "nothing")) as namespace:
            choice = Choice("overlay", store, namespace.maps_all_ids)
            return choice, _gap(job_places, namespace)
    except OSError as error:
        if not others or isinstance(error, TimeoutError):
            raise
        return _try_overlay(job_places, others)
    finally:
        trees.remove(store / "trial")


def _gap(job_places: list[str], namespace: Namespace) -> str | None:
    """Why a job that runs alone might fail under this overlay."""
    for path, kind in mount_table().values():
        if kind == "autofs" and not is_within(path, *_SYSTEM_AUTOMOUNTS):
            return f"what is mounted on demand in {path} would not appear in it"
    for path in namespace.read_only:
        if any(is_within(place, path) or place == os.path.dirname(path) for place in job_places):
            return f"it cannot cover {path}"
    if not namespace.maps_all_ids and (file := places.foreign_file(job_places)):
        return f"it cannot copy files of another user or group, such as {file}"
    return None


def _why_no_landlock(job_places: list[str]) -> str | None:
    try:
        landlock.version()
    except OSError as error:
        return str(error)
    if path := places.file_in_shared_memory(job_places):
        return f"it cannot guard /dev/shm, where the job could change {path}"
    return None
