"""How the nodes find each other, and refuse to go on unless they agree."""

import ipaddress
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from scalebench.errors import UsageError
from scalebench.launch.nodes.place import Place
from scalebench.launch.nodes.wire import Channel, GaveUp, Hello, ToFollower, ToLeader, silence_s
from scalebench.settings.request import Request
from scalebench.text import humanize

_POLL_S = 0.1
# After a refusal: time for the other nodes to arrive and be told.
_LINGER_S = 10.0
_SAME_COMMAND = "Give every node the same command and the same install."
_REACH = (
    "Start the same command on every node, each with its own --node-rank, and let them reach "
    "--master-addr and --master-port. For slow starts, raise --join-timeout."
)


def _listener(place: Place) -> socket.socket:
    """On the address given, if that is where the others will arrive; else on every one."""
    try:
        found = socket.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        message = f"--master-addr {place.host} cannot be resolved: {error}."
        raise UsageError(message, "Give node 0's name or IP address.") from error
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    # Debian resolves a machine's own name to 127.0.1.1, which no other node can reach.
    is_alias = ipaddress.ip_address(address[0]).is_loopback and place.host not in (
        address[0],
        "localhost",
    )
    try:
        return socket.create_server(("", place.port) if is_alias else address[:2], family=family)
    except OSError as error:
        raise UsageError(
            f"Node 0 cannot listen on {place.host}:{place.port}: {os.strerror(error.errno or 0)}.",
            "--master-addr must be an address of node 0, and --master-port a free port. Only one "
            "node may have --node-rank 0.",
        ) from error


def _objection(own: Hello, other: Hello, place: Place, taken: set[int]) -> GaveUp | None:
    name = f"Node {other.node} ({other.about.machine.host})"
    differences = [
        f"{term} is {other.terms.get(term, 'absent')} there and "
        f"{own.terms.get(term, 'absent')} on node 0"
        for term in {**own.terms, **other.terms}
        if own.terms.get(term) != other.terms.get(term)
    ]
    if differences:
        return GaveUp(f"{name} disagrees: {'; '.join(differences)}.", _SAME_COMMAND, True)
    if other.node in taken or not 0 < other.node < place.nodes:
        return GaveUp(f"Two nodes say that they are node {other.node}.", _REACH, True)
    return None


def gather(
    place: Place, own: Hello, request: Request, waiting: Callable[[str], None]
) -> dict[int, tuple[Channel, Hello]]:
    """Node 0 waits for the others. It listens only until they are all there."""
    deadline_s = time.monotonic() + request.join_timeout
    unknown: list[Channel] = []
    came: list[tuple[Channel, Hello]] = []
    refusal = None
    try:
        with _listener(place) as listener:
            while len(came) < place.nodes - 1 and time.monotonic() < deadline_s:
                waiting(f"waiting for {humanize.count(place.nodes - 1 - len(came), 'node')}")
                if select.select([listener], [], [], _POLL_S)[0]:
                    with suppress(OSError):
                        unknown.append(Channel(listener.accept()[0], ToLeader, silence_s(request)))
                for channel in list(unknown):
                    hello = channel.receive(0)
                    if isinstance(hello, Hello):
                        taken = {other.node for _, other in came}
                        refusal = refusal or _objection(own, hello, place, taken)
                        came.append((channel, hello))
                    elif hello or channel.lost:
                        channel.close(0)
                    else:
                        continue
                    unknown.remove(channel)
                if refusal:
                    deadline_s = min(deadline_s, time.monotonic() + _LINGER_S)
        if missing := set(range(1, place.nodes)) - {hello.node for _, hello in came}:
            who = f"{'Nodes' if len(missing) > 1 else 'Node'} {humanize.series(sorted(missing))}"
            message = f"{who} did not come within {request.join_timeout:g} s."
            refusal = refusal or GaveUp(message, _REACH, True)
        if refusal:
            for channel, _ in came:
                channel.send(refusal)
            raise UsageError(refusal.message, refusal.remedy)
        joined, came = {hello.node: (channel, hello) for channel, hello in came}, []
    finally:
        for channel in (*unknown, *(channel for channel, _ in came)):
            channel.close()
    return joined


def join(place: Place, own: Hello, request: Request, waiting: Callable[[str], None]) -> Channel:
    """Another node calls node 0 until it answers."""
    deadline_s = time.monotonic() + request.join_timeout
    while True:
        waiting("waiting for node 0")
        try:
            connection = socket.create_connection((place.host, place.port), timeout=2)
            channel = Channel(connection, ToFollower, silence_s(request))
        except (OSError, UnicodeError) as error:
            if time.monotonic() > deadline_s:
                raise UsageError(
                    f"Node 0 did not answer at {place.host}:{place.port} within "
                    f"{request.join_timeout:g} s: {getattr(error, 'strerror', None) or error}.",
                    _REACH,
                ) from error
            time.sleep(3 * _POLL_S)
        else:
            channel.send(own)
            return channel
