"""The user's files that are part of a run's work: their modules, and the files that they name."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from scalebench.records import Loaded, Module, NamedFile
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData

# No job writes these in the course of training.
_SOURCES = (".py", ".sh")


class UsedFile(NamedTuple):
    key: str
    """The same on every node, wherever the file lies there."""
    name: str
    path: str
    digest: str
    is_module: bool


def modules_of(launch: TrialData) -> list[Module]:
    loaded = launch.all(Loaded)
    modules = dict.fromkeys(module for each in loaded for module in each.modules)
    generated = launch.files.generated if launch.files else ()
    return [module for module in modules if module.name not in generated]


def _named(launch: TrialData) -> dict[str, NamedFile]:
    return {file.name: file for file in launch.files.named} if launch.files else {}


def named_inputs(launches: Sequence[TrialData], request: Request) -> set[str]:
    """The named files that the job does not write. Launches are in the order of time."""
    recorded = [launch for launch in launches if launch.files]
    if not recorded:
        return set()
    by_launch = [_named(launch) for launch in recorded]
    # What is not there at first is the job's to make.
    names = set(by_launch[0])
    for launch, named in zip(recorded, by_launch, strict=True):
        # A write that only the ranks see is theirs, kept from the real file by its protection.
        written = {name for it in launch.all(Loaded) for name in it.written}
        names -= {name for name in written & named.keys() if not named[name].was_saved}
    if not (request.write_in_place or request.job.kind == "command"):
        return names
    # No rank tells of these writes. The job's own come in every launch, and the user's do not.
    saved = {name for name in names if all(n[name].was_saved for n in by_launch if name in n)}
    return names - {name for name in saved if not name.endswith(_SOURCES)}


def _named_in_use(launch: TrialData, inputs: set[str]) -> list[NamedFile]:
    """Less the modules, whose content is known as of the moment at which they were loaded."""
    loaded = {module.path for module in modules_of(launch)}
    return [f for f in _named(launch).values() if f.name in inputs and f.path not in loaded]


def used_by(launch: TrialData, inputs: set[str]) -> Iterator[UsedFile]:
    for module in modules_of(launch):
        name = Path(module.path).name
        if "." in module.name or name == "__init__.py":
            name = "/".join(Path(module.path).parts[-2:])
        yield UsedFile(f"{module.name} in {name}", name, module.path, module.digest, True)
    for file in _named_in_use(launch, inputs):
        yield UsedFile(file.name, file.name, file.path, file.digest, False)


def saved_meanwhile(launch: TrialData, inputs: set[str]) -> list[str]:
    """Nothing tells whether the launch read these before they changed, or after."""
    files = _named_in_use(launch, inputs)
    return [file.name for file in files if file.digest_after not in (file.digest, None)]
