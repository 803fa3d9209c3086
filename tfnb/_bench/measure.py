"""Measures transfer rates between two tasks of the running cluster."""

import contextlib
import functools
import math
import secrets
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._cluster import api
from .._cluster.cluster import Cluster, Task
from .._cluster.pauses import obstacle_words
from .._errors import Error
from .._launch.network import cut_words, recording_settings
from .._net import sockets
from .._placement import scopes
from .._spec.counts import is_number, is_whole_number
from .._util import events, table_text
from . import tcp

HEADINGS = {"local": "local", "distributed": "distributed", "fetched": "with fetch", "socket": "bare socket"}

DEFAULT_SIZES = (0.01, 0.1, 1.0, 10.0, 100.0)
DEFAULT_ROUNDS = 5
_MOST_MEGABYTES = 2000  # one gRPC message holds under 2 GiB
_NUMBER_BYTES = 4
_LONGEST = 0.5  # seconds for one transfer of a default size, on a slowed link


@dataclass(frozen=True)
class Rate:
    """The median rates, in MB/s, for a vector of `megabytes`."""

    megabytes: float
    local: float
    distributed: float
    fetched: float
    socket: float | None


@dataclass(frozen=True, repr=False)
class Rates:
    """The result of a benchmark between two tasks, with one of its `rows` for each size."""

    __module__ = "tfnb"

    source: str
    destination: str
    rows: list[Rate]
    notes: list[str]

    @property
    def _title(self) -> str:
        return f"Adding a vector on {self.source} to a variable on {self.destination}, in MB/s"

    @property
    def _columns(self) -> list[str]:
        return [column for column in HEADINGS if getattr(self.rows[0], column) is not None]

    def _cells(self) -> list[list[str]]:
        return [
            [f"{row.megabytes:g} MB", *(_rate_text(getattr(row, column)) for column in self._columns)]
            for row in self.rows
        ]

    def __repr__(self) -> str:
        headings = ["size", *(HEADINGS[column] for column in self._columns)]
        return "\n".join([self._title, *table_text([headings, *self._cells()], ">" * len(headings)), *self.notes])


def _rate_text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 9.95 else f"{rate:.2g}"


def bench(
    source: str | Task | None = None,
    destination: str | Task | None = None,
    *,
    sizes: Iterable[float] = DEFAULT_SIZES,
    rounds: int = DEFAULT_ROUNDS,
) -> Rates:
    """Measures adding a vector on `source` to a variable on `destination`, for each of `sizes`, in MB.

    The result's ``rows`` have ``megabytes``, and rates in MB/s: ``local`` (the vector is on `destination` too),
    ``distributed``, ``fetched`` (the sum also comes to this process) and ``socket`` (None if it can't be measured).
    Each is the median of at least `rounds` timings. By default `source` is the first task that is no ps, and
    `destination` the first ps, or else the next task.
    """
    lengths = _lengths(sizes)
    if not is_whole_number(rounds) or rounds < 1:
        raise Error(f"The number of rounds is {rounds!r}.", "Give a whole number above 0, such as 5.")
    cluster = api.current()
    sender, receiver = _choose_tasks(cluster, source, destination)
    network, notes = cluster._group.network, ["Every sum was checked."]
    if words := cut_words(network):
        raise Error("The benchmark would wait for the end of a cut.", words)
    rates = [link.rate for end in (sender, receiver) if network and (link := network.links[end.name]).rate]
    quick = [length for length in lengths if 8 * length * _NUMBER_BYTES <= min(rates, default=math.inf) * _LONGEST]
    if sizes is DEFAULT_SIZES and quick != lengths:
        lengths = quick or lengths[:1]
        notes.append("Larger sizes would take long on this network, and are left out unless --sizes asks for them.")
    nbytes = [length * _NUMBER_BYTES for length in lengths]
    with recording_settings(network) as slowed:
        additions = _time_additions(sender, receiver, lengths, rounds)
    if words := slowed():
        notes.insert(0, f"{words} The bare socket was not.")
    events.publish(events.Progressed("Measuring a bare socket"))
    socket_times: Sequence[Sequence[float]] = [()] * len(lengths)
    try:
        socket_times = _time_socket(cluster, sender, receiver, nbytes, rounds)
    except Error as error:
        notes.append(f"The bare socket is left out, as it needs Python on both tasks. {error.cause.splitlines()[0]}")
    except OSError as error:
        notes.append(f"The bare socket is left out: {sender.name} can't reach a new port of {receiver.name} ({error}).")
    rows = [
        Rate(
            size / 1e6, _rate(size, local), _rate(size, sent), _rate(size, fetched), _rate(size, bare) if bare else None
        )
        for size, (local, sent, fetched), bare in zip(nbytes, additions, socket_times, strict=True)
    ]
    return Rates(sender.name, receiver.name, rows, notes)


def _rate(nbytes: int, seconds: Sequence[float]) -> float:
    return nbytes / 1e6 / statistics.median(seconds)


def _lengths(sizes: Iterable[float]) -> list[int]:
    listed: list[Any] = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    if not listed:
        raise Error("No size was given.", "Give sizes in MB, such as 1, 10 and 100.")
    lengths = set()
    for size in listed:
        if not is_number(size) or not 0 < float(size) <= _MOST_MEGABYTES:
            raise Error(
                f"The size {size!r} can't be measured.",
                f"Give sizes in MB, above 0 and up to {_MOST_MEGABYTES:,}, which is about all that one transfer holds.",
            )
        lengths.add(max(1, round(float(size) * 1e6 / _NUMBER_BYTES)))
    return sorted(lengths)


def _choose_tasks(cluster: Cluster, source: str | Task | None, destination: str | Task | None) -> tuple[Task, Task]:
    if len(cluster.tasks) < 2:
        raise Error("A transfer needs two tasks, and this cluster has one.", "Run: %tfcluster start 2 1 --replace")
    sender, receiver = (None if end is None else cluster[end] for end in (source, destination))
    sender = sender or min((task for task in cluster.tasks if task is not receiver), key=lambda task: task.job == "ps")
    others = [task for task in cluster.tasks if task is not sender]
    receiver = receiver or min(others, key=lambda task: task.job != "ps")
    if sender is receiver:
        raise Error(
            f"{sender.name} is both the source and the destination.",
            f"Name two tasks, such as {sender.name} and {others[0].name}. The local rate is always measured too.",
        )
    for task in (sender, receiver):
        scopes.resolve(task)  # raises for a dead one
    for task in cluster.tasks:  # while any task is paused, a new function blocks
        if task.state == "paused":
            raise Error(f"{task.name} is paused.", f"Run: %tfcluster resume {task.name}")
    return sender, receiver


def _time_additions(
    sender: Task, receiver: Task, lengths: Sequence[int], rounds: int
) -> list[tuple[list[float], list[float], list[float]]]:
    import tensorflow as tf

    from .workload import Addition

    times = []
    with tf.init_scope(), tf.device(None):  # outside whatever graph or device the caller is in
        if not tf.executing_eagerly():
            raise Error("The benchmark needs eager execution, which is turned off.", "Run it in a fresh kernel.")
        local, remote = Addition(receiver.device, receiver.device), Addition(sender.device, receiver.device)
        try:
            for length in lengths:
                events.publish(events.Progressed(f"Measuring {length * _NUMBER_BYTES / 1e6:g} MB"))
                local.resize(length)
                alone = local.seconds(rounds, fetch=False)
                local.resize(0)
                remote.resize(length)
                times.append((alone, remote.seconds(rounds, fetch=False), remote.seconds(rounds, fetch=True)))
                remote.resize(0)
        except BaseException:
            # A pause or a cut would block this too, just when the user has interrupted.
            if not obstacle_words(api.current()._group.slots.values()):
                for addition in (local, remote):
                    with contextlib.suppress(tf.errors.OpError, Error):
                        addition.resize(0)
            raise
        finally:
            local.close()
            remote.close()
    return times


def _time_socket(
    cluster: Cluster, sender: Task, receiver: Task, nbytes: Sequence[int], rounds: int
) -> list[list[float]]:
    host, token = sockets.split_address(receiver.address)[0], secrets.token_bytes(16)
    cluster.run(tcp.is_free, sender)  # first, so that no port opens in vain
    port = cluster.run(functools.partial(tcp.listen, host, token), receiver)[receiver.name]
    if isinstance(port, OSError):
        raise port
    times = cluster.run(functools.partial(tcp.send, (host, port), token, nbytes, rounds), sender)[sender.name]
    if isinstance(times, OSError):
        raise times
    return times
