"""What an agent finds out about its host and its network, before any task starts."""

import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import secrets
import socket
from typing import Any

from .. import _launchers
from .._errors import Error
from .._launch import capacity, gpus
from .._net import callers, sockets
from .._net.listeners import PrivateListener
from .._switch.client import Forward
from .._switch.protocol import Route
from .._switch.servers import Access
from .._util import threads

# By name, so that one with no list of its files counts too. `tensorflow_builds` needs that list.
_DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tensorflow-rocm", "tf-nightly")
_CALL_TIMEOUT = 5


def versions() -> dict[str, str | None]:
    """The versions that must be the same on every host: code travels as bytecode, and graphs name TensorFlow's ops."""
    found = None
    for name in reversed(_DISTRIBUTIONS):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = importlib.metadata.version(name)
    found = found or ("of unknown version" if importlib.util.find_spec("tensorflow") else None)
    return {"Python": ".".join(platform.python_version_tuple()[:2]), "TensorFlow": found}


class ConnectivityProbe:
    """A port of the switch that answers with a random word, which shows that a caller reached this host and no other.

    It lets in whom a task's port will, so what reaches it will reach that.
    """

    def __init__(self, access: Access) -> None:
        self.word = secrets.token_hex(8)
        self._listener = PrivateListener()
        self._listener.socket.setblocking(True)
        self._forward = Forward(Route([access.host], 0, self._listener.path, peers=access.peers, users=access.users))
        self.port = self._forward.port
        threads.spawn("probe", self._answer)

    def _answer(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._listener.socket.accept()[0] as caller, contextlib.suppress(OSError):
                    caller.sendall(self.word.encode())

    def close(self) -> None:
        self._forward.close()
        sockets.shut_down(self._listener.socket)
        self._listener.close()


class Preflight:
    """The agent's methods for the checks before a start."""

    _probe: ConnectivityProbe

    def describe(self, launcher: str, interface: str) -> dict[str, Any]:
        reached_at = _launchers.registered()[launcher].inspect_host()
        return {
            "versions": versions(),
            "has_legacy_keras": bool(importlib.util.find_spec("tf_keras")),
            "address": _own_address(reached_at, interface),
            "user": os.geteuid(),
            "gpus": gpus.available(os.environ.get(gpus.VISIBLE)),
        }

    def require_room(self, tasks: list[str], replaced: list[str], total: int, job: dict[str, Any] | None) -> None:
        capacity.require(tasks, replaced, total, job=capacity.JobMemory(**job) if job else None)

    def sources(self, targets: list[str]) -> list[str]:
        """The addresses that this host calls the targets from."""
        sources = []
        for target in targets:
            with contextlib.suppress(OSError):  # no route, which the probes will show
                sources.append(sockets.source_toward(target))
        return sources

    def open_probe(self, access: dict[str, Any]) -> dict[str, Any]:
        probe = self._probe = ConnectivityProbe(Access(**access))
        return {"address": f"{access['host']}:{probe.port}", "word": probe.word, "restricted": callers.can_identify()}

    def close_probe(self) -> None:
        self._probe.close()

    @staticmethod
    def call_probe(address: str, word: str) -> str | None:
        """Connects to a probe. Returns what went wrong, if anything did."""
        try:
            with socket.create_connection(sockets.split_address(address), _CALL_TIMEOUT) as connection:
                answer = connection.recv(len(word))
        except OSError as error:
            return error.strerror or f"no answer in {_CALL_TIMEOUT} s"
        if not answer:
            return "the call arrived from an unexpected address, as it does through NAT"
        return None if answer == word.encode() else "another machine answers there"


def _own_address(reached_at: str, interface: str) -> str:
    """The IPv4 address of `interface`, or else of the one by which the notebook reached this host."""
    if not interface:
        if sockets.is_loopback(reached_at):
            return sockets.LOOPBACK
        if ":" not in reached_at:
            return reached_at
        interface = sockets.interface_of(reached_at)
    if found := sockets.address_on(interface):
        return found
    raise Error(
        f"The interface {interface!r} has no IPv4 address.",
        "Set TFNB_INTERFACE to the name of one that every host has; `ip address` lists them.",
    )
