"""The user's cache folders: where they are, and how new downloads get into them."""

import getpass
import os
import shutil
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path

from scalebench.protection import trees
from scalebench.protection.mounts import is_within

COMPILERS = (
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "TORCH_EXTENSIONS_DIR",
)  # fmt: skip
_HUGGING_FACE = ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "TRANSFORMERS_CACHE")
_MOST_LINKS = 20_000


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _general() -> str:
    return _real(os.environ.get("XDG_CACHE_HOME") or "~/.cache")


def hugging_face() -> dict[str, str]:
    """By the variable that names each."""
    named = {name: os.environ[name] for name in _HUGGING_FACE if os.environ.get(name)}
    named["HF_HOME"] = os.environ.get("HF_HOME") or f"{_general()}/huggingface"
    return {name: _real(path) for name, path in named.items()}


def of_libraries(cwd: str) -> list[str]:
    """Folders that hold nothing but downloads and compiled code."""
    torch_home = os.environ.get("TORCH_HOME") or f"{_general()}/torch"
    folders = [f"{torch_home}/hub", f"{_general()}/torch_extensions", "~/.triton", "~/.nv"]
    folders += [f"{hugging_face()['HF_HOME']}/{name}" for name in ("hub", "datasets", "modules")]
    folders += [os.environ[name] for name in COMPILERS if os.environ.get(name)]
    return _apart_from(cwd, [*folders, f"{tempfile.gettempdir()}/{inductors_own()}"])


def inductors_own() -> str:
    """Its folder in TMPDIR, which it uses for headers even if its cache is elsewhere."""
    try:
        return f"torchinductor_{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"torchinductor_uid_{os.getuid()}"


def of_the_user(cwd: str) -> list[str]:
    """Those, and the ones in which any program may keep anything, checkpoints included."""
    named = [path for name, path in hugging_face().items() if name != "HF_HOME"]
    return [*of_libraries(cwd), *_apart_from(cwd, [_general(), *named])]


def _apart_from(cwd: str, folders: list[str]) -> list[str]:
    """A variable may name the very folder that the job works in."""
    return [folder for folder in map(_real, folders) if not is_within(cwd, folder)]


def publish(tree: Path, folders: list[str], path: str = "/") -> None:
    """Moves what a mirrored tree holds for these folders into them. It never replaces anything."""
    for source in list(trees.beneath(tree, path).iterdir()):
        target = os.path.join(path, source.name)
        is_folder = source.is_dir() and not source.is_symlink()
        # A cache folder may be read-only or full; the files then go to the run folder.
        with suppress(OSError):
            if is_within(target, *folders) and not os.path.lexists(target):
                _add(source, Path(target), is_folder)
            elif is_folder and any(is_within(target, f) or is_within(f, target) for f in folders):
                publish(tree, folders, target)


def _add(source: Path, target: Path, is_folder: bool) -> None:
    """Whole or not at all, since a library takes a folder that is there for complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".scalebench-", dir=target.parent) as beside:
        arrived = shutil.move(source, Path(beside, "entry"))
        if is_folder:
            os.rename(arrived, target)
        else:
            os.link(arrived, target, follow_symlinks=False)


def link_into(stand_in: Path, real: str, depth: int) -> dict[Path, str]:
    """Fills a private folder with links to a real one's entries, and returns the links made.

    Under Landlock, native code can then add files to it, and finds the old ones beside them.
    """
    links: dict[Path, str] = {}
    stand_in.mkdir(parents=True, exist_ok=True)
    queue = deque([(stand_in, real, 1)])
    while queue:
        folder, original, level = queue.popleft()
        with suppress(OSError), os.scandir(original) as entries:
            for entry in entries:
                link = folder / entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and level < depth and len(links) < _MOST_LINKS:
                    if not link.is_symlink():
                        link.mkdir(exist_ok=True)
                        queue.append((link, entry.path, level + 1))
                # A lock file is opened without following links.
                elif not (entry.name.endswith(".lock") or os.path.lexists(link)):
                    links[link] = entry.path
                    link.symlink_to(entry.path)
    return links
