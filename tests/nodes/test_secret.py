"""Joining alone, on loopback and with no ranks."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, answer_challenge

import pytest

from scalebench import UsageError
from scalebench.launch.nodes import joining, secret, wire
from scalebench.launch.nodes.place import Place
from scalebench.records import Node
from scalebench.sweep.requests import make_request
from tests.doubles.runs import ladder, launch, run_of

RUN = run_of(launch(1, ladder(0.1)))
ABOUT = Node(RUN.header.machine, RUN.setup.hardware)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def meet(function, node, port, timeout_s=60, waiting=lambda text: None):
    request = make_request("tiny", join_timeout=timeout_s)
    return function(
        Place(2, node, "127.0.0.1", port), wire.Hello(node, {}, ABOUT), request, waiting
    )


def test_strangers_neither_join_nor_hold_up_a_node(port, monkeypatch):
    # No stranger's time runs out, so only making room can let the node in.
    monkeypatch.setattr(secret, "_PROOF_S", 3600)
    monkeypatch.setattr(joining, "_MOST_CALLERS", 4)
    listening = threading.Event()
    hello = b'{"type":"Hello","node":1}'
    with ThreadPoolExecutor(1) as pool, ExitStack() as strangers:
        gathering = pool.submit(meet, joining.gather, 0, port, waiting=lambda _: listening.set())
        listening.wait()
        for said in [b""] * 9 + [b"\x7f\xff\xff\xff", len(hello).to_bytes(4, "big") + hello]:
            strangers.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(said)
        channel = meet(joining.join, 1, port)
        ((other_end, _),) = gathering.result().values()
    channel.send(wire.Ended())
    assert other_end.receive(60) == wire.Ended()
    channel.close(0), other_end.close(0)


def test_nodes_with_different_secrets_both_say_how_to_share_one(port, monkeypatch):
    monkeypatch.setattr(joining, "shared_secret", iter([b"one", b"another"]).__next__)
    listening, refused = threading.Event(), threading.Event()
    # The wait ends once the other node has been turned away, however long that takes.
    monkeypatch.setattr(joining.time, "monotonic", lambda: 100.0 if refused.is_set() else 0.0)

    def waiting(text):
        listening.set()
        if "another secret" in text:
            refused.set()

    with ThreadPoolExecutor(1) as pool:
        gathering = pool.submit(meet, joining.gather, 0, port, waiting=waiting)
        listening.wait()
        with pytest.raises(UsageError, match=r"different secrets.*Set SCALEBENCH_SECRET"):
            meet(joining.join, 1, port)
        with pytest.raises(UsageError, match=r"held another secret.*Set SCALEBENCH_SECRET"):
            gathering.result()


def test_a_node_tells_nothing_to_what_cannot_prove_itself(port):
    def pose_as_node_0(listener):
        with Connection(listener.accept()[0].detach()) as frames:
            frames.send_bytes(b"#CHALLENGE#" + bytes(20))
            frames.recv_bytes()
            frames.send_bytes(b"#WELCOME#")
            with suppress(secret.AuthenticationError):
                answer_challenge(frames, b"a guess")
            with suppress(EOFError):
                return frames.recv_bytes()

    with socket.create_server(("127.0.0.1", port)) as listener, ThreadPoolExecutor(1) as pool:
        heard = pool.submit(pose_as_node_0, listener)
        with pytest.raises(UsageError, match="different secrets"):
            meet(joining.join, 1, port)
        assert heard.result() is None


def test_nodes_that_race_to_make_the_file_get_one_private_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert secret.shared_secret() == b"only-for-the-tests" and not list(tmp_path.iterdir())
    monkeypatch.delenv("SCALEBENCH_SECRET")
    together = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda _: (together.wait(), secret.shared_secret())[1], range(8)))
    (path,) = (tmp_path / ".scalebench").iterdir()
    assert found == {path.read_bytes().strip()} and len(path.read_text()) > 60
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    with pytest.raises(UsageError, match="chmod 600"):
        secret.shared_secret()
