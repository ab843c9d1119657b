"""Run by test_mount_tables.py, as root in a mount namespace of its own: USER_ID FOLDER."""

import os
import subprocess
import sys
from pathlib import Path

from scalebench.protection import choice
from scalebench.protection.mounts import call
from tests.protection.harness import Sweep, fill, state

user, top = int(sys.argv[1]), Path(sys.argv[2])
TEAM, SET_DUMPABLE = 4242, 4


def mount(*words):
    subprocess.run(["mount", *map(str, words)], check=True)


work = fill(top / "my work", "a", "old/in/x", "file point", "bound/hidden", "da ta/hidden")
fill(top, "elsewhere/b", "single", "lower/x", "others/team/theirs", "others/mine/x")
(work / "large").write_bytes(bytes(2 << 20))
for name in ("upper", "scratch", "layered", "home"):
    (top / name).mkdir()
mount("-t", "tmpfs", "tmpfs", work / "da ta")
fill(work, "da ta/c")
mount("--bind", top / "elsewhere", work / "bound")
mount("--bind", top / "single", work / "file point")
# As in Docker, the run folder is on an overlay, which cannot hold an upper layer.
layers = f"lowerdir={top}/lower,upperdir={top}/upper,workdir={top}/scratch"
mount("-t", "overlay", "overlay", "-o", layers, top / "layered")
subprocess.run(["chown", "-R", f"{user}:{user}", top], check=True)
subprocess.run(["chown", "-R", f"0:{TEAM}", top / "others/team"], check=True)
subprocess.run(["chmod", "-R", "g+w", top / "others/team"], check=True)
os.chown(top / "others", 0, 0)
os.environ.update(HOME=str(top / "home"), XDG_CACHE_HOME=str(top / "home/.cache"))
if user:
    os.setgroups([TEAM])
    os.setgid(user)
    os.setuid(user)
    # Changing ids took the process's entries in /proc from its user.
    call("prctl", SET_DUMPABLE, 1)

JOB = """
    assert os.geteuid() == {user} and not os.path.exists("bound/hidden")
    print(Path("corpus").exists(), Path("da ta/corpus").exists())
    Path("corpus").touch(), Path("da ta/corpus").touch()
    first_step()
    outside = ("../others/mine/x", "../others/team/n")
    for name in ("a", "new", "old/in/x", "da ta/c", "bound/b", *outside):
        assert not Path(name).exists() or Path(name).read_text().startswith("precious")
        Path(name).write_text("new")
        assert Path(name).read_text() == "new"
    shutil.move("old/in", "older"), os.mkdir("old/in")
    subprocess.run("echo > large; echo > 'file point'; echo > ../others/team/theirs", shell=True,
                   stderr=subprocess.DEVNULL)
    if {user}:
        os.chmod("a", 0o444)
        assert not os.access("a", os.W_OK)
    os.chmod("older", 0)
"""
guarded = [work, top / "elsewhere", top / "others"]
before = [state(folder) for folder in guarded]
with Sweep(work, top / "layered/run", ["../others/mine", "--out=../others/team/n"]) as sweep:
    outputs = [sweep.launch(JOB.format(user=user)) for _ in range(2)]
assert outputs == ["False False", "True True"], outputs
assert [state(folder) for folder in guarded] == before
assert sweep.kept("da ta/c").read_text() == sweep.kept("older/x").read_text() == "new"

if os.environ.pop(choice.VARIABLE) == "overlay":
    for folder in (top / "elsewhere", top / "others/team", work):
        with Sweep(folder, top / "layered/run") as sweep:
            print(sweep.guard.choice.kind)
