"""The diversion against the kernel: any series of calls gives the same answers on both."""

import os
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from scalebench.protection.diversion.functions import Functions
from scalebench.protection.diversion.mirror import STATE_BYTES, Mirror
from tests.protection.harness import fill, state

NAMES = ["a", "b", "n", "d", "d/a", "d/n", "d/e", "d/e/a", "n/a", "to-a", "to-d", "to-d/a"]
PATHS = st.sampled_from([*NAMES, "to-d/../b", "to-n", "empty"])
FLAGS = st.sampled_from([os.O_TRUNC | os.O_CREAT, os.O_APPEND, 0, os.O_CREAT | os.O_EXCL])
CALLS = st.one_of(
    st.tuples(st.just("write"), PATHS, FLAGS),
    st.tuples(st.sampled_from(["unlink", "rmdir", "mkdir"]), PATHS),
    st.tuples(st.just("rename"), PATHS, PATHS),
    st.tuples(st.just("symlink"), PATHS, st.sampled_from(["a", "d", "n"])),
    st.tuples(st.just("truncate"), PATHS),
)


def tree(folder):
    fill(folder, "a", "b", "d/a", "d/e/a")
    (folder / "empty").mkdir()
    for name in "adn":
        (folder / f"to-{name}").symlink_to(name)
    return folder


def attempt(system, folder, call, name, more=None):
    path = f"{folder}/{name}"
    try:
        if call == "write":
            with open(system.open(path, os.O_WRONLY | more), "wb") as file:
                return file.write(name.encode())
        if call == "read":
            fd = system.open(path, os.O_RDONLY)
            try:
                return os.read(fd, 1000)
            finally:
                os.close(fd)
        if call == "listdir":
            return sorted(system.listdir(path))
        if call == "lstat":
            return system.lstat(path).st_mode >> 12
        arguments = {
            "rename": (path, f"{folder}/{more}"),
            "symlink": (more, path),
            "truncate": (path, 3),
        }
        return getattr(system, call)(*arguments.get(call, (path,)))
    except OSError as error:
        # Where several things are wrong with a rename, which one is named is not specified.
        return "refused" if call == "rename" else error.errno


@settings(max_examples=40)
@given(st.lists(CALLS, min_size=4, max_size=25))
def test_the_mirror_answers_as_the_kernel_would(calls):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name).resolve()
        plain, users = tree(top / "plain"), tree(top / "users")
        for folder in ("tree", "state"):
            (top / folder).mkdir()
        (top / "state/state").write_bytes(bytes(STATE_BYTES))
        diverted = Functions(Mirror(f"{top}/tree", f"{top}/state", [], []))
        before = state(users)
        for call in calls:
            assert attempt(diverted, users, *call) == attempt(os, plain, *call), call
            assert attempt(diverted, users, "read", call[1]) == attempt(os, plain, "read", call[1])
        for look in ("read", "listdir", "lstat"):
            for name in (*NAMES, "."):
                assert attempt(diverted, users, look, name) == attempt(os, plain, look, name), name
        assert state(users) == before
