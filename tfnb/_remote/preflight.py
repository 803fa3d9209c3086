"""What an agent finds out about its host and its network, before any task starts."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import secrets
import socket
from collections.abc import Callable
from typing import Any

import psutil

from .._errors import Error
from .._launch import gpus
from .._net import firewall, sockets
from .._util import threads

_DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tensorflow-rocm", "tf-nightly")
_CALL_TIMEOUT = 5


def versions() -> dict[str, str | None]:
    """Those that must be the same on every host: code travels as bytecode, and graphs name TensorFlow's ops."""
    found = None
    for name in reversed(_DISTRIBUTIONS):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = importlib.metadata.version(name)
    found = found or ("of unknown version" if importlib.util.find_spec("tensorflow") else None)
    return {"Python": ".".join(platform.python_version_tuple()[:2]), "TensorFlow": found}


class ConnectivityProbe:
    """Answers each caller with a word, which shows that it reached this host and not just any at that address."""

    def __init__(self, host: str) -> None:
        self.word = secrets.token_hex(8)
        self._listener = socket.create_server((host, 0))
        self.port: int = self._listener.getsockname()[1]
        threads.spawn("beacon", self._answer)

    def _answer(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as caller, contextlib.suppress(OSError):
                    caller.sendall(self.word.encode())

    def close(self) -> None:
        sockets.shut_down(self._listener)
        self._listener.close()
        firewall.release(self.port)


def call_beacon(address: str, word: str) -> str | None:
    """What went wrong, if anything did."""
    try:
        with socket.create_connection(sockets.split_address(address), _CALL_TIMEOUT) as connection:
            answer = connection.recv(len(word))
    except OSError as error:
        return error.strerror or f"no answer in {_CALL_TIMEOUT} s"
    if not answer:
        return "the call arrived from an unexpected address, as it does through NAT"
    return None if answer == word.encode() else "another machine answers there"


class Surveyor:
    def __init__(self) -> None:
        self._beacon: ConnectivityProbe | None = None
        self.orders: dict[str, Callable[..., Any]] = {
            "describe": _describe,
            "sources": _sources,
            "free_memory": lambda: psutil.virtual_memory().available,
            "light_beacon": self._light_beacon,
            "call_beacon": call_beacon,
            "douse_beacon": lambda: self._beacon.close() if self._beacon else None,
        }

    def _light_beacon(self, own: str, peers: list[str]) -> dict[str, Any]:
        """It is confined as a task's server will be, so what reaches it will reach that."""
        local = own == sockets.LOOPBACK
        beacon = self._beacon = ConnectivityProbe("")
        restricted = (
            sockets.restrict_to_loopback(f":{beacon.port}") if local else firewall.restrict_to(beacon.port, own, peers)
        )
        return {"address": f"{own}:{beacon.port}", "word": beacon.word, "confined": restricted}


def _describe(launcher: str, interface: str) -> dict[str, Any]:
    if launcher == "slurm":
        os.environ.setdefault(gpus.VISIBLE, "")  # a node's other GPUs belong to other jobs
    return {
        "versions": versions(),
        "has_legacy_keras": bool(importlib.util.find_spec("tf_keras")),
        "address": _own_address(launcher, interface),
        "gpus": gpus.available(os.environ.get(gpus.VISIBLE)),
    }


def _own_address(launcher: str, interface: str) -> str:
    if not interface:
        if launcher == "slurm":
            address = sockets.source_toward(os.environ["SLURM_LAUNCH_NODE_IPADDR"])
        else:
            address = [*os.environ.get("SSH_CONNECTION", "").split()[2:3], sockets.LOOPBACK][0].removeprefix("::ffff:")
        if sockets.is_loopback(address):
            return sockets.LOOPBACK
        if ":" not in address:
            return address
        interface = firewall.interface_of(address)
    if found := firewall.address_on(interface):
        return found
    raise Error(
        f"The interface {interface!r} has no IPv4 address.",
        "Set TFNB_INTERFACE to the name of one that every host has; `ip address` lists them.",
    )


def _sources(targets: list[str]) -> list[str]:
    sources = []
    for target in targets:
        with contextlib.suppress(OSError):  # no route, which the beacons will show
            sources.append(sockets.source_toward(target))
    return sources
