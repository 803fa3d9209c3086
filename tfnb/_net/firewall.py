"""Who can reach a task's ports: this host alone, or the hosts of its cluster."""

import os
import socket
import time

import psutil

from .._util import settings, threads
from . import proxy, sockets

# Set for the tasks on other hosts, and so for their children: their host's own address, then its peers'.
PEERS = "TFNB_PEERS"

_proxies: dict[int, proxy.Proxy] = {}


def restrict(address: str) -> bool:
    """Shuts other hosts out of this process's listener on `address`. Returns whether that worked."""
    own, *peers = os.environ.get(PEERS, sockets.LOOPBACK).split(",")
    return restrict_to(sockets.split_address(address)[1], own, peers)


def restrict_to(port: int, own: str, peers: list[str]) -> bool:
    """Lets only `peers` reach the port: by a packet filter, which costs nothing, or else by a proxy on that port."""
    if own == sockets.LOOPBACK:
        return sockets.restrict_to_loopback(f":{port}")
    if port in _proxies:
        return True
    filtered = [sockets.attach_filter(listener, [own, *peers]) for listener in sockets.listeners(port)]
    if filtered and all(filtered):
        sockets.close_foreign_connections(port, [own, *peers])
        return True
    if not sockets.restrict_to_loopback(f":{port}", [own, *peers]):
        return False
    # Sockets that are bound to different devices can share a port.
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface_of(own).encode())
    listener.bind((own, port))
    listener.listen()
    _proxies[port] = proxy.Proxy({listener: f"{sockets.LOOPBACK}:{port}"}, [own, *peers])
    return True


def limit_silence(addresses: list[str]) -> None:
    """Keeps a task on one host from waiting for ever for those at `addresses`, when their host is lost."""

    def watch(timeout: float) -> None:
        while True:
            sockets.limit_silence(addresses, timeout)
            time.sleep(1)

    if PEERS in os.environ:
        threads.spawn("silence", watch, settings.host_timeout())


def release(port: int) -> None:
    """Ends the port's proxy, for a listener that closes before its process ends."""
    if port in _proxies:
        _proxies.pop(port).close()


def interface_of(address: str) -> str:
    """The name of the interface that has the address; empty if none has."""
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address.partition("%")[0] == address.partition("%")[0] for entry in entries):
            return name.partition(":")[0]  # without an alias's label
    return ""


def address_on(interface: str) -> str | None:
    """The interface's IPv4 address."""
    entries = psutil.net_if_addrs().get(interface, [])
    return next((entry.address for entry in entries if entry.family == socket.AF_INET), None)
