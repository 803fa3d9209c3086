"""Servers that something else started. tfnb is only their client."""

from __future__ import annotations

import contextlib
import dataclasses
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._client.client import client
from .._errors import Error
from .._net import firewall, sockets
from .._spec import names
from .._spec.options import ClusterOptions
from .._spec.shape import Shape
from .._spec.tf_config import parse_tf_config
from .._util import events, settings, threads
from .._util.text import listing
from . import inquiry
from .engines import Engines
from .members import Life, TaskSlot
from .plan import Plan, by_job
from .supervisor import Supervisor, seal

_LOOK_INTERVAL = 0.5
_REMEDY = "tfnb connects again by itself when a server answers at that address."


def not_ours() -> Error:
    return Error(
        "tfnb did not start these servers, so they run no engine and their processes are out of its reach. It can't "
        "run code on them, read their output or their stacks, or interrupt, pause, kill or restart them.",
        "%%tfdevice, %tfvars, %%tfplacement and %tfbench work. For the rest, use %tfcluster start.",
    )


def servers_in(source: Any) -> dict[str, str]:
    """The address of each task but evaluators, which run no server."""
    if hasattr(source, "cluster_spec"):
        source = source.cluster_spec()
    config = parse_tf_config({"cluster": source.as_dict()} if hasattr(source, "as_dict") else source)
    if config.rpc_layer not in (None, "", "grpc"):
        raise Error(f"The servers speak {config.rpc_layer}.", "tfnb can connect only to those that speak grpc.")
    servers = {f"{job}:{index}": address for job, tasks in config.jobs.items() for index, address in tasks.items()}
    wanted = [name for name in servers if not name.startswith("evaluator:")]
    if not wanted:
        raise Error("This TF_CONFIG lists no servers.", 'They belong under "cluster", as in: {"worker": ["a:2222"]}')
    addresses = {name: servers[name].rpartition("://")[2] for name in wanted}
    return {name: f"localhost{address}" if address[0] == ":" else address for name, address in addresses.items()}


@dataclass(frozen=True)
class _Roster(Shape):
    """A TF_CONFIG may leave gaps in a job's indices."""

    listed: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(self.listed)


@dataclass(frozen=True)
class _Address:
    address: str

    def release(self) -> None:
        pass


class ForeignPlan(Plan):
    is_foreign = True

    def __init__(self, listed: Mapping[str, str], only: str | None) -> None:
        addresses = {name: listed[name] for name in names.select(only or "all", list(listed))}
        counts = Shape.of({job: len(tasks) for job, tasks in by_job(addresses).items()}).jobs
        super().__init__(_Roster(counts, tuple(addresses)), ClusterOptions())
        self.addresses, self.listed = addresses, listed

    def allocate(self, raise_if_cancelled: object = None) -> None:
        self._make_scratch()
        for position, (name, address) in enumerate(self.addresses.items()):
            self.slots[name] = TaskSlot(name, position, self.scratch, _Address(address), _Address(""))

    @property
    def engines(self) -> Engines:
        raise not_ours()

    @property
    def servers(self) -> dict[str, Any]:
        jobs: dict[str, Any] = {job: {} for job in self.shape.jobs}
        for name, address in self.addresses.items():
            job, index = names.split_name(name)
            jobs[job][index] = address
        return jobs

    def host_of(self, name: str) -> str:
        return sockets.split_address(self.addresses[name])[0]

    def tf_config(self, name: str) -> dict[str, Any]:
        raise not_ours()


class Observer(Supervisor):
    """With no launcher to report a death, it greets each server twice a second."""

    plan: ForeignPlan

    def _start(self) -> None:
        events.publish(events.StartProgressed("Connecting the notebook"))
        self.plan.allocate(self._raise_if_cancelled)
        slots = list(self.slots.values())
        opened = threads.in_background("import", client.open)
        for slot in slots:
            slot.instance.resolved = _resolve(slot.instance.address)
        self._wait(opened.done)
        opened.result()
        self._reach_out(slots)
        client.cluster = dict(self.plan.addresses)
        self._attach(slots)
        cpus = max(sum(device.startswith("CPU") for device in slot.devices) for slot in slots)
        self.plan.options = dataclasses.replace(self.plan.options, cpus=cpus)
        for slot in slots:
            threads.spawn("observer", self._observe, slot, settings.host_timeout())

    def _reach_out(self, slots: list[TaskSlot]) -> None:
        found = (sockets.split_address(endpoint)[0] for slot in slots for endpoint in slot.instance.endpoints)
        peers = list(dict.fromkeys(ip for ip in found if not sockets.is_loopback(ip)))
        host = sockets.LOOPBACK
        for peer in reversed(peers):
            with contextlib.suppress(OSError):
                host = firewall.address_on(settings.interface()) or sockets.source_toward(peer)
        client.reach_out(host, [*peers, host], [slot.port.address for slot in slots])
        if peers:
            events.publish(
                events.Notice(
                    "TensorFlow's port in this kernel has no authentication or encryption. It now takes connections "
                    f"from {listing(peers, 16)} too: anyone who is logged in there can run code as you."
                )
            )

    def _observe(self, slot: TaskSlot, timeout: float) -> None:
        heard = time.monotonic()
        while not self.stopping.wait(_LOOK_INTERVAL):
            try:
                sockets.greet_grpc(slot.port.address, min(inquiry.TIMEOUT, timeout / 2))
            except OSError as error:
                # Only a refusal is proof. To detach a server that is merely slow would lose its variables.
                if isinstance(error, ConnectionRefusedError) or time.monotonic() - heard > timeout:
                    self._lose(slot, f"stopped answering at {slot.port.address}")
            else:
                heard = time.monotonic()
                if slot.instance.gone and not self._regain(slot):
                    return

    def _lose(self, slot: TaskSlot, exit_reason: str, fix_hint: str = _REMEDY) -> None:
        instance = slot.instance
        if not self.stopping.is_set() and seal(instance, exit_reason, revivable=False):
            instance.fix_hint = fix_hint
            self._recover(lambda: self._mourn(slot, instance))

    def _regain(self, slot: TaskSlot) -> bool:
        with self._lock:
            if self.stopping.is_set():
                return False
            slot.instance.fix_hint = ""
            slot.instance = Life(slot.name, slot.port.address, resolved=_resolve(slot.port.address))
            client.admit([sockets.split_address(endpoint)[0] for endpoint in slot.instance.endpoints])
            try:
                inquiry.require_fit({slot.name: slot.port.address}, self.plan.listed)
                self._attach([slot])
            except Error as error:
                exit_reason = f"answers again, but can't be used: {str(error).splitlines()[0].rstrip('.')}"
                self._lose(slot, exit_reason, "Connect afresh, with: %tfcluster connect SOURCE --replace")
                return False
            else:
                events.publish(events.Notice(f"{slot.name} answers again, and the notebook is connected to it."))
            return True

    def stop(self, exit_reason: str = "was detached") -> None:
        """With no process to end, that only frees what the notebook made on the servers."""
        super().stop(exit_reason)


def _resolve(address: str) -> tuple[str, ...]:
    host, port = sockets.split_address(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        return ()
    return tuple(sockets.join_address(str(entry[4][0]), port) for entry in found)
