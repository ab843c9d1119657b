"""Test hosts in network namespaces. They need root and iproute2."""

import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

ADDRESSES = ("192.0.2.1", "192.0.2.2")


def _ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


def why_not():
    """Why no namespace can be made here, or None."""
    if os.geteuid() or not (shutil.which("ip") and shutil.which("tc")):
        return "network namespaces need root and iproute2"
    try:
        with namespace():
            return None
    except subprocess.CalledProcessError as error:
        return f"no network namespace can be made here: {error.stderr.decode().strip()}"


@contextmanager
def namespace():
    """Yields the words that run a command in it."""
    name = f"scalebench-{uuid.uuid4().hex[:8]}"
    _ip("netns", "add", name)
    try:
        _ip("-n", name, "link", "set", "lo", "up")
        yield ["ip", "netns", "exec", name]
    finally:
        _ip("netns", "delete", name)


def limit(host, interface, mbit, burst="128kb"):
    shaping = ["tbf", "rate", f"{mbit}mbit", "burst", burst, "latency", "100ms"]
    _ip(*host[1:], "tc", "qdisc", "add", "dev", interface, "root", *shaping)


@contextmanager
def two_hosts(mbit=None, burst="128kb"):
    with ExitStack() as stack:
        hosts = [stack.enter_context(namespace()) for _ in ADDRESSES]
        first, second = (host[-1] for host in hosts)
        _ip("-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second)
        for host, address in zip(hosts, ADDRESSES, strict=True):
            _ip("-n", host[-1], "addr", "add", f"{address}/24", "dev", "wire")
            _ip("-n", host[-1], "link", "set", "wire", "up")
            if mbit:
                limit(host, "wire", mbit, burst)
        yield hosts


def cut(host):
    _ip("-n", host[-1], "link", "set", "wire", "down")
