"""Each kind of protection, with plain Python processes as the job."""

import os
import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from scalebench.errors import UsageError
from scalebench.protection import choice, guard, landlock, mounts
from tests.protection.harness import Sweep, fill, state

ORDINARY = """
    import glob, gzip, sqlite3, tarfile, tempfile, zipfile
    assert sorted(os.listdir()) == ["a", "b", "c", "latest", "old", "rows.db"]
    first_step()
    Path("a").write_text("new")
    assert Path("latest").read_text() == "new"
    with open("b", "a") as file:
        file.write("!")
    assert Path("b").read_text() == "precious b!" and os.path.getsize("b") == 11
    os.chmod("c", 0o600), os.utime("c", (5, 5))
    assert (os.stat("c").st_mode & 0o777, os.stat("c").st_mtime) == (0o600, 5)
    os.remove("latest"), os.symlink("c", "latest")
    assert Path("latest").resolve() == Path.cwd() / "c"
    shutil.copytree("old", "copy")
    shutil.rmtree("old")
    assert not os.path.exists("old/deep/x")
    os.rename("copy", "old")
    os.makedirs("out/inner")
    with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
        file.write("whole")
    os.replace(file.name, "out/inner/saved")
    with tempfile.NamedTemporaryFile(dir="."), tempfile.TemporaryFile(dir="."):
        pass
    with tempfile.TemporaryDirectory() as temporary:
        subprocess.run(["cp", "c", temporary], check=True)
        shutil.move(f"{temporary}/c", "out/moved")
    os.chdir("out")
    assert Path.cwd().name == "out" and Path("../a").read_text() == "new"
    os.chdir("..")
    with tarfile.open("t.tar", "w") as tar:
        tar.add("old")
    shutil.unpack_archive("t.tar", "unpacked")
    assert Path("unpacked/old/deep/x").read_text() == "precious old/deep/x"
    subprocess.run([sys.executable, "-c", "open('/dev/null', 'w')"], check=True)
    with sqlite3.connect("rows.db") as database:
        database.execute("insert into t values (2)")
    assert len(sqlite3.connect("rows.db").execute("select * from t").fetchall()) == 2
    assert sorted(glob.glob("out/**/*", recursive=True)) == ["out/inner", "out/inner/saved", "out/moved"]
    assert sum(len(files) for _, _, files in os.walk(".")) == len([p for p in Path().rglob("*") if p.is_file()]) == 10
"""  # noqa: E501
OTHER_PROGRAMS = """
    import ctypes
    for line in (
        "echo new > a", "echo new >> a", "cp b a", "mv b a", "rm b", "truncate -s 0 c", "touch c",
        "chmod 0 c", "chown 1 c", "ln c hard", "ln -sf a latest", "sed -i s/p/q/ a", "rm -r old",
        "mkdir new", "mkfifo fifo", f"echo new > /proc/self/root/'{os.getcwd()}'/c",
    ):
        subprocess.run(line, shell=True)
    libc = ctypes.CDLL(None)
    libc.truncate(b"c", 1), libc.open(b"c", os.O_RDONLY | os.O_TRUNC)
    libc.setxattr(b"c", b"user.note", b"x", 1, 0)
"""


@pytest.fixture
def filled(work):
    fill(work, "a", "b", "c", "old/deep/x")
    (work / "latest").symlink_to("a")
    with closing(sqlite3.connect(work / "rows.db")) as database, database:
        database.executescript("create table t (x); insert into t values (1)")
    return work


def test_a_launch_reads_back_what_it_wrote_and_the_next_starts_afresh(kind, filled, tmp_path):
    before = state(filled)
    with Sweep(filled, tmp_path / "run") as sweep:
        sweep.launch(ORDINARY)
        sweep.launch(ORDINARY)
    assert state(filled) == before
    assert sweep.kept("out/inner/saved").read_text() == "whole"
    assert os.readlink(sweep.kept("latest")) == "c"
    for path in sweep.written.rglob("*"):
        assert path.is_symlink() or path.is_file() or path.stat().st_mode & 0o40700 == 0o40700
    assert sorted(os.listdir(sweep.written)) == ["launch1", "launch2"]


def test_other_programs_and_native_code_change_nothing(kind, filled, tmp_path):
    before = state(filled)
    with Sweep(filled, tmp_path / "run") as sweep:
        output = sweep.launch(OTHER_PROGRAMS)
    assert state(filled) == before
    assert not os.listxattr(filled / "c")
    if kind == "landlock":
        assert "'a': Permission denied" in output


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
@pytest.mark.parametrize("version", [1, 2])
def test_older_kernels_landlock_is_as_safe(kind, filled, tmp_path, version):
    before = state(filled)
    with Sweep(filled, tmp_path / "run") as sweep:
        for job in (ORDINARY, OTHER_PROGRAMS):
            sweep.launch(job, landlock_version=min(version, landlock.version()))
    assert state(filled) == before


def test_a_job_imports_the_modules_that_it_wrote(kind, work, tmp_path):
    (work / "pack").mkdir()
    for name in ("settings.py", "pack/__init__.py", "pack/kept.py"):
        (work / name).write_text("value = 'old'")
    job = """
        os.makedirs("unpacked/tool")
        for name in ("settings.py", "pack/__init__.py", "made.py", "unpacked/tool/part.py"):
            Path(name).write_text("value = 'newer'")
        sys.path.append("unpacked")
        import importlib; importlib.invalidate_caches()
        import made, pack.kept, settings, tool.part
        print(settings.value, pack.value, made.value, tool.part.value, pack.kept.value)
    """
    with Sweep(work, tmp_path / "run") as sweep:
        assert sweep.launch(job) == "newer newer newer newer old"


def test_a_database_that_is_named_by_a_uri(kind, work, tmp_path):
    job = """
        import sqlite3
        sqlite3.connect("file:a%20b.db?mode=rwc", uri=True).execute("create table t (a)")
        reader = sqlite3.connect("file:a b.db?mode=ro", uri=True)
        print(reader.execute("select * from t").fetchall())
    """
    with Sweep(work, tmp_path / "run") as sweep:
        assert sweep.launch(job) == "[]"
    assert not os.listdir(work)


def test_ranks_share_one_view_and_its_locks(kind, work, tmp_path):
    fill(work, "count")
    job = """
        import fcntl
        for _ in range(50):
            with open("count", "r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0, 2), file.write("x"), file.flush()
        while os.path.getsize("count") < len("precious count") + 100:
            time.sleep(0.01)
    """
    with Sweep(work, tmp_path / "run") as sweep:
        sweep.launch(job, job)
    assert sweep.kept("count").read_text() == "precious count" + "x" * 100


def test_devices_sockets_fifos_and_shared_memory_work(kind, tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server,
    ):
        work, before = Path(short), state(fill(Path(memory), "data"))
        server.bind(f"{work}/socket")
        server.settimeout(5)
        os.mkfifo(work / "fifo")
        fifo = os.open(work / "fifo", os.O_RDWR | os.O_NONBLOCK)
        with Sweep(work, tmp_path / "run") as sweep:
            sweep.launch(f"""
                import multiprocessing, pty, socket
                from multiprocessing import shared_memory
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"socket", "socket")
                Path("fifo").write_text("fifo")
                Path("/proc/self/comm").write_text("renamed")
                Path("/dev/stdout").write_text("out")
                pty.openpty(), multiprocessing.Lock(), multiprocessing.Array("i", 5)
                shared_memory.SharedMemory(create=True, size=100).unlink()
                Path("{memory}/data").write_text("new")
                assert Path("{memory}/data").read_text() == "new"
                shutil.rmtree("{memory}")
            """)
        assert (server.recv(99), os.read(fifo, 99)) == (b"socket", b"fifo")
        os.close(fifo)
        assert state(Path(memory)) == before


def test_caches_are_made_once_and_what_training_leaves_is_never_seen_again(kind, work, tmp_path):
    job = """
        import tempfile
        def once(path):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("made")
                print(path.name)
        once(Path("corpus.bin")), once(Path("mnist/raw/images"))
        once(Path(tempfile.gettempdir(), "vectors"))
        once(Path(os.environ["HF_HOME"], "hub/models--x/blobs/new"))
        assert Path(os.environ["HF_HOME"], "refs").read_text() == "precious refs"
        Path(os.environ["HF_HOME"], "refs").write_text("changed")
        os.makedirs("empty"), os.makedirs("out")
        for name in ("out/args.json", "step_0.pt", "w0.pt", "train.log"):
            open(name, "x").close()
        still_open = open("notes", "x")
        first_step()
        for name in ("out/w.pt", "w5.pt"):
            open(name, "x").close()
    """
    hub, temporary = fill(tmp_path / "hub", "refs"), tmp_path / "tmp"
    temporary.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(hub))
        patch.setenv("TMPDIR", str(temporary))
        patch.setattr(tempfile, "tempdir", None)
        with Sweep(work, tmp_path / "run") as sweep:
            outputs = [sweep.launch(job).split() for _ in range(3)]
    assert outputs == [["corpus.bin", "images", "vectors", "new"], [], []]
    assert not os.listdir(work) and not os.listdir(temporary)
    assert (hub / "hub/models--x/blobs/new").read_text() == "made"
    assert (hub / "refs").read_text() == "precious refs"
    assert list((sweep.written / guard.BEFORE_TRAINING).rglob("corpus.bin"))


def test_weights_are_carried_only_if_the_launch_started_from_them(kind, work, tmp_path):
    if os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("this file system keeps no times of access")
    job = """
        import pickle
        print(*sorted(os.listdir()))
        os.makedirs("mine", exist_ok=True)
        for name in ("net.pt", "mine/net.pt", "mine/state.json", "backbone.pt"):
            if not os.path.exists(name):
                Path(name).write_bytes(pickle.dumps({"fc.weight": 0} if ".pt" in name else 0))
        time.sleep(0.02)
        Path("backbone.pt").read_bytes()
        first_step()
    """
    with Sweep(work, tmp_path / "run") as sweep:
        assert [sweep.launch(job) for _ in range(3)] == ["", "backbone.pt", "backbone.pt"]
    assert sweep.kept("net.pt").exists()


def test_a_folder_that_a_job_insists_on_making_is_not_carried_again(kind, work, tmp_path):
    job = """
        if not os.path.exists("corpus.bin"):
            print(Path("corpus.bin").write_text("made"))
        os.mkdir("exp"), Path("exp/readme").touch()
        first_step()
    """
    with Sweep(work, tmp_path / "run") as sweep:
        assert sweep.launch(job) == "4"
        assert "FileExistsError" in sweep.launch(job, may_fail=True)
        assert sweep.guard.deserves_retry
        assert [sweep.launch(job), sweep.launch(job)] == ["", ""]
        sweep.launch("raise MemoryError", may_fail=True)
        assert not sweep.guard.deserves_retry


def test_a_run_folder_in_the_jobs_own_shows_no_earlier_launch(kind, work, monkeypatch):
    monkeypatch.setattr(guard, "KEPT_BYTES", 150)
    job = """
        assert not list(Path().rglob("*.pt"))
        first_step()
        Path("w.pt").write_bytes(bytes(100))
    """
    with Sweep(work, work / "runs/one") as sweep:
        for _ in range(3):
            sweep.launch(job)
    assert sorted(os.listdir(sweep.written)) == ["launch2", "launch3"]


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
def test_landlock_refuses_a_job_that_names_files_in_shared_memory(kind, work, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        fill(Path(memory), "data")
        (work / "config.yaml").write_text(f"data: {memory}\n")
        for words in ([f"--data={memory}"], ["config.yaml"]):
            with pytest.raises(UsageError, match=f"{memory}/data.*--write-in-place"):
                Sweep(work, tmp_path / "run", words)
    assert not os.listdir(tmp_path / "run")


@pytest.mark.quick
def test_an_unknown_kind_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv(choice.VARIABLE, "none")
    with pytest.raises(UsageError, match="overlay or landlock"):
        choice.choose([], [tmp_path])


@pytest.mark.parametrize("kind", ["landlock"], indirect=True)
def test_landlock_is_chosen_where_an_overlay_is_forbidden(kind, monkeypatch, tmp_path):
    # As on Ubuntu 24.04, the namespace is granted and only the mounts fail.
    holder = """print('{"new_users": false}', flush=True); input(); print('{"error": "denied"}')"""
    (tmp_path / "holder.py").write_text(holder)
    monkeypatch.setattr(mounts, "__file__", str(tmp_path / "holder.py"))
    monkeypatch.delenv(choice.VARIABLE)
    chosen = choice.choose([], [tmp_path])
    assert chosen.kind == "landlock" and "cannot be mounted" in chosen.why_no_overlay
