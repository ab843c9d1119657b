"""How the nodes find each other, and refuse to go on unless they agree."""

import ipaddress
import os
import select
import socket
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress

from scalebench.errors import UsageError
from scalebench.launch.nodes.place import Place
from scalebench.launch.nodes.secret import HOW_TO_SHARE, Proof, hang_up, prove, shared_secret
from scalebench.launch.nodes.wire import Channel, GaveUp, Hello, ToFollower, ToLeader, silence_s
from scalebench.settings.request import Request
from scalebench.text import humanize

_POLL_S = 0.1
# After a refusal: time for the other nodes to arrive and be told.
_LINGER_S = 10.0
_MOST_CALLERS = 128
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
    names_loopback = place.host in (address[0], "localhost")
    is_alias = ipaddress.ip_address(address[0]).is_loopback and not names_loopback
    try:
        where = ("", place.port) if is_alias else address[:2]
        return socket.create_server(where, family=family, backlog=4096)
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


class _Callers:
    """Each caller proves the secret in a thread of its own, so no stranger holds up a node."""

    def __init__(self, listener: socket.socket, secret: bytes) -> None:
        self.with_other_secret: set[str] = set()
        """Their addresses."""
        self._listener, self._secret = listener, secret
        self._pool = ThreadPoolExecutor(_MOST_CALLERS)
        self._proving: dict[Future[Proof], tuple[socket.socket, str]] = {}

    def proved(self) -> list[socket.socket]:
        """Those that have proved it since the last call. It waits a moment for a new caller."""
        if select.select([self._listener], [], [], _POLL_S)[0]:
            self._accept()
        connections = []
        for proof in [proof for proof in self._proving if proof.done()]:
            connection, address = self._proving.pop(proof)
            if proof.result() == "proved":
                connections.append(connection)
                continue
            if proof.result() == "other-secret":
                self.with_other_secret.add(address)
            connection.close()
        return connections

    def _accept(self) -> None:
        if len(self._proving) >= _MOST_CALLERS:
            # The oldest is most likely a stranger; a node that is dropped calls again.
            hang_up(next(iter(self._proving.values()))[0])
            wait(self._proving, _POLL_S, FIRST_COMPLETED)
            return
        with suppress(OSError):
            connection, address = self._listener.accept()
            proof = self._pool.submit(prove, connection, self._secret, is_leader=True)
            self._proving[proof] = connection, address[0]

    def close(self) -> None:
        for connection, _ in self._proving.values():
            hang_up(connection)
        self._pool.shutdown()
        for connection, _ in self._proving.values():
            connection.close()


def _absence(missing: set[int], with_other_secret: set[str], timeout_s: float) -> GaveUp:
    who = f"{'Nodes' if len(missing) > 1 else 'Node'} {humanize.series(sorted(missing))}"
    message = f"{who} did not come within {timeout_s:g} s."
    if not with_other_secret:
        return GaveUp(message, _REACH, True)
    callers = humanize.series(sorted(with_other_secret)[:8])
    return GaveUp(f"{message} A caller from {callers} held another secret.", HOW_TO_SHARE, True)


def gather(
    place: Place, own: Hello, request: Request, waiting: Callable[[str], None]
) -> dict[int, tuple[Channel, Hello]]:
    """Node 0 waits for the others. It listens only until they are all there."""
    deadline_s = time.monotonic() + request.join_timeout
    secret = shared_secret()
    unknown: list[Channel] = []
    came: list[tuple[Channel, Hello]] = []
    refusal = None
    try:
        with _listener(place) as listener, closing(_Callers(listener, secret)) as callers:
            while len(came) < place.nodes - 1 and time.monotonic() < deadline_s:
                activity = f"waiting for {humanize.count(place.nodes - 1 - len(came), 'node')}"
                # That caller may be a stranger, who must not be able to end the wait.
                if callers.with_other_secret:
                    activity += "; a caller held another secret"
                waiting(activity)
                for connection in callers.proved():
                    with suppress(OSError):
                        unknown.append(Channel(connection, ToLeader, silence_s(request)))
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
            refusal = refusal or _absence(missing, callers.with_other_secret, request.join_timeout)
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
    """Another node calls node 0 until it answers, and sends nothing before it has proof."""
    deadline_s = time.monotonic() + request.join_timeout
    secret, address = shared_secret(), f"{place.host}:{place.port}"
    while True:
        waiting("waiting for node 0")
        try:
            connection = socket.create_connection((place.host, place.port), timeout=2)
            proof = prove(connection, secret, is_leader=False)
            if proof == "proved":
                channel = Channel(connection, ToFollower, silence_s(request))
                channel.send(own)
                return channel
            connection.close()
            if proof == "other-secret":
                raise UsageError(f"This node and {address} hold different secrets.", HOW_TO_SHARE)
            cause = "what listens there is no scalebench"
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        if time.monotonic() > deadline_s:
            within = f"within {request.join_timeout:g} s"
            raise UsageError(f"Node 0 did not answer at {address} {within}: {cause}.", _REACH)
        time.sleep(3 * _POLL_S)
