import pickle
import socket
import struct
from contextlib import closing

import pytest

from scalebench.launch.nodes import wire


@pytest.fixture
def sockets():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        with near, listener.accept()[0] as far:
            yield near, far


def framed(data):
    return struct.pack("!i", len(data)) + data


def test_messages_arrive_whole_and_before_the_hang_up(sockets):
    with closing(wire.Channel(sockets[0], wire.ToLeader, 30)) as leader:
        follower = wire.Channel(sockets[1], wire.ToFollower, 30)
        sent = [wire.Data("log", 1, b"\n\0" * 500_000), wire.Ended()]
        for message in sent:
            follower.send(message)
        follower.hang_up()
        assert [leader.receive(30) for _ in range(3)] == [*sent, None]
        assert leader.lost == "closed"
    follower.close()


@pytest.mark.parametrize(
    "data",
    [b"GET / HTTP/1.1\r\n\r\n", framed(pickle.dumps(wire.Ended())), framed(b'{"type":"End"}')],
)
def test_what_is_no_message_for_this_end_closes_the_channel(sockets, data):
    with closing(wire.Channel(sockets[0], wire.ToLeader, 30)) as leader:
        sockets[1].sendall(data)
        assert leader.receive(30) is None and leader.lost == "closed"


def test_a_peer_that_stops_within_a_message_is_silent(sockets):
    with closing(wire.Channel(sockets[0], wire.ToLeader, 0.05)) as leader:
        sockets[1].sendall(framed(b'{"type":"Ended"}')[:-3])
        assert leader.receive(30) is None and leader.lost == "silent"
