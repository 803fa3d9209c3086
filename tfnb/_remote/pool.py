"""The hosts of one cluster: got, checked, and given back."""

from __future__ import annotations

from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any

from .._errors import Error
from .._net import firewall, proxy, sockets
from .._util import events, settings, threads
from .._util.text import listing
from . import preflight
from .host import Host
from .launchers import base

_NETWORK_FIX = (
    "TensorFlow's hosts call each other directly, on ports that are picked at random: check firewalls, NAT and "
    "VPNs. If they share another network, set TFNB_INTERFACE to the name of its interface."
)


class HostPool:
    def __init__(self, carrier: base.Transport, python: str, legacy_keras: bool) -> None:
        self.hosts: dict[str, Host] = {}
        self.notebook_host = sockets.LOOPBACK
        self.peers: list[str] = []
        self.unrestricted: list[str] = []  # the hosts on which tasks' ports are open to everyone
        self.timeout = settings.host_timeout()
        self.raise_if_cancelled: Callable[[], object] = lambda: None
        self._transport = carrier
        self._python = python
        self._legacy_keras = legacy_keras

    def open(self, raise_if_cancelled: Callable[[], object]) -> None:
        self.raise_if_cancelled = raise_if_cancelled
        names = self._transport.acquire(raise_if_cancelled)
        events.publish(events.StartProgressed(f"Checking {listing(names)}"))
        for name in names:
            self.hosts[name] = Host(name, self._transport, self.timeout)
        self._check_software()
        self._find_addresses()
        self._check_network()

    def close(self) -> None:
        for host in self.hosts.values():
            host.call("leave")  # so that they all clean up at once
        for host in self.hosts.values():
            host.channel.close()
        self._transport.release()

    def _ask_all(self, do: str, arguments: Callable[[Host], dict[str, Any]]) -> dict[Host, Any]:
        calls = {host: host.call(do, **arguments(host)) for host in self.hosts.values()}
        return {host: host.result(call, self.raise_if_cancelled) for host, call in calls.items()}

    def _check_software(self) -> None:
        """Names every host at fault, so that one attempt shows all that there is to mend."""
        question = {"launcher": self._transport.name, "interface": settings.interface()}
        calls = {host: host.call("describe", **question) for host in self.hosts.values()}
        faults = []
        for host, call in calls.items():
            try:
                self._vet(host, host.result(call, self.raise_if_cancelled))
            except Error as error:
                self.raise_if_cancelled()
                faults.append(str(error))
        if faults:
            more = [f"{len(faults) - 4} more hosts are at fault."] if len(faults) > 4 else []
            raise Error("\n\n".join(faults[:4] + more))

    def _vet(self, host: Host, facts: dict[str, Any]) -> None:
        for name, ours in preflight.versions().items():
            if (theirs := facts["versions"][name]) != ours:
                has = f"{name} {theirs}" if theirs else f"no {name}"
                raise Error(f"{host.name} has {has}, and the notebook has {ours}.", base.same_version(self._python))
        if self._legacy_keras and not facts["has_legacy_keras"]:
            raise Error(f"--legacy-keras needs tf-keras, and {host.name} lacks it.", f"Install it for {self._python}.")
        host.address, host.gpus = facts["address"], facts["gpus"]

    def _find_addresses(self) -> None:
        """A host that was reached through loopback is taken to be the notebook's own."""
        distant = [host for host in self.hosts.values() if host.address != sockets.LOOPBACK]
        if not distant:
            return
        sources = []
        for host in distant:
            try:
                sources.append(sockets.source_toward(host.address))
            except OSError as error:
                raise _no_way("The notebook", host.name, host.address, error.strerror) from None
        self.notebook_host = firewall.address_on(settings.interface()) or sources[0]
        for host in self.hosts.values():
            host.address = host.address if host in distant else self.notebook_host
        addresses = [self.notebook_host, *(host.address for host in self.hosts.values())]
        # A host with several interfaces may call from another address than it is called at.
        theirs = self._ask_all("sources", lambda _: {"targets": addresses})
        self.peers = list(dict.fromkeys([*addresses, *sources, *(ip for found in theirs.values() for ip in found)]))

    def _check_network(self) -> None:
        beacons = self._ask_all("light_beacon", lambda host: {"own": host.address, "peers": self.peers})
        self.unrestricted = [host.name for host, beacon in beacons.items() if not beacon.pop("confined")]
        own = preflight.ConnectivityProbe(sockets.LOOPBACK)
        door, ports = proxy.open_proxy(self.notebook_host, [own.port], self.peers)
        try:
            targets = {"the notebook": {"address": f"{self.notebook_host}:{ports[own.port]}", "word": own.word}}
            self._call_beacons(targets | {host.name: beacon for host, beacon in beacons.items()})
        finally:
            door.close()
            own.close()
        self._ask_all("douse_beacon", lambda _: {})

    def _call_beacons(self, targets: dict[str, dict[str, str]]) -> None:
        """Everyone calls everyone."""
        calls = []
        for target, beacon in targets.items():
            ours = threads.in_background("beacon", partial(preflight.call_beacon, **beacon))
            calls += [(host.name, target, host.call("call_beacon", **beacon)) for host in self.hosts.values()]
            calls.append(("The notebook", target, ours))
        for caller, target, call in calls:
            while not futures.wait([call], 0.05).done:
                self.raise_if_cancelled()
            if trouble := call.result():
                raise _no_way(caller, target, targets[target]["address"], trouble)


def _no_way(caller: str, target: str, address: str, trouble: str | None) -> Error:
    way = "has no route back to" if target == "the notebook" else "can't connect to"
    return Error(f"{caller} {way} {target} at {address}: {trouble}.", _NETWORK_FIX)
