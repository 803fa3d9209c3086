"""The time of a step on a cluster of any size: a queueing model for parameter servers, and a sum for all-reduce."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._profile.step import Collective, Step, Weight
from .._spec.network import LinkSettings

WORKER, LATENCY, WORKER_LINK = "worker compute", "latency", "worker link"
PS_LINK, PS_COMPUTE, COORDINATOR = "ps link", "ps compute", "coordinator"

Parts = dict[str, float]  # the seconds of one worker's step, by what they are spent on

_SOFTWARE_DELAY = 0.0002  # seconds that gRPC and TensorFlow add to each message
_HEADERS = 300  # bytes that a transfer adds in each direction
_SPREAD = 1.1  # a worker's bytes over the busiest server's, beyond which the worker's link is the one to name
_INDEX_BYTES, _METRICS_BYTES = 4, 16
_PIECES = 64  # of an all-reduce's gradients, when they are spread over servers


class Model:
    """The model of one profiled step. It is fitted so that it gives the step's own time on the profile's cluster."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.own_seconds = _solve(self._profiled_seconds, _on_machines_of_their_own(step), step.compute)

    def _profiled_seconds(self, own: float) -> float:
        step = self.step
        *_, parts = _steps(step, own, step.servers, step.link, step.workers, is_even=False)
        return sum(parts.values())

    def steps(self, servers: int, link: LinkSettings, most: int, is_even: bool = False) -> list[Parts]:
        """The parts of a step with 1, 2, ... `most` workers. With no servers, that is all-reduce."""
        return list(_steps(self.step, self.own_seconds, servers, link, most, is_even))


def _on_machines_of_their_own(step: Step) -> float:
    """The profiled step's seconds, less those in which it waited for cores that the other workers' steps had."""
    service = step.host_load * step.seconds / step.workers

    def with_waits(alone: float) -> float:
        wait = 0.0
        for workers in range(1, step.workers):
            wait = service * workers * (service + wait) / (alone + wait)
        return alone + wait

    return _solve(with_waits, step.seconds, service)


def _solve(function: Callable[[float], float], wanted: float, least: float) -> float:
    """Where a rising function has the wanted value, between `least` and that value."""
    low, high = least, max(least, wanted)
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) < wanted else (low, middle)
    return max(high, 1e-6)


def _steps(step: Step, own: float, servers: int, link: LinkSettings, most: int, is_even: bool) -> Iterator[Parts]:
    rate, delay = link.rate / 8 or math.inf, link.delay + _SOFTWARE_DELAY
    if servers:
        return _with_servers(step, own, servers, rate, delay, most, is_even)
    # Each worker then makes the update itself.
    return _with_all_reduce(_collectives(step), own + step.server_compute, rate, delay, most)


def _with_all_reduce(
    collectives: list[Collective], own: float, rate: float, delay: float, most: int
) -> Iterator[Parts]:
    gathered, reduced = ([each.nbytes for each in collectives if each.is_gather == kind] for kind in (True, False))
    yield {WORKER: own}
    for workers in range(2, most + 1):
        # Around a ring: twice for a sum, and once for a gather.
        sent = (workers - 1) * (2 * sum(reduced) / workers + sum(gathered))
        messages = (workers - 1) * (2 * len(reduced) + len(gathered))
        hops = len(reduced) * (2 * workers + (workers > 2)) + len(gathered) * (workers + 2)
        yield {WORKER: own, WORKER_LINK: (sent + _HEADERS * messages) / rate, LATENCY: hops * delay}


def _with_servers(
    step: Step, own: float, servers: int, rate: float, delay: float, most: int, is_even: bool
) -> Iterator[Parts]:
    """Mean value analysis: a worker finds as many others ahead of it as there are on average with one fewer."""
    weights = _weights(step)

    def load(amount: Callable[[Weight], float]) -> tuple[float, float]:
        """That of a worker, and of the busiest server."""
        total = sum(map(amount, weights))
        return total, total / servers if is_even else _busiest(step, weights, servers, amount)

    pull = load(lambda weight: (weight.pulled + _HEADERS * weight.transfers) / rate)
    push = load(lambda weight: (weight.pushed + _HEADERS * weight.transfers) / rate)
    work, busiest_work = load(lambda weight: weight.work)
    queues = [
        _Queue(PS_LINK, pull[1], pull[0]),
        _Queue(PS_LINK, push[1], push[0]),
        _Queue(PS_COMPUTE, step.server_compute * busiest_work / (work or 1)),
        _Queue(COORDINATOR, max(step.coordinator_compute, step.batch_bytes / rate)),
    ]
    ahead = [0.0] * len(queues)
    for workers in range(1, most + 1):
        parts = defaultdict(float, {WORKER: own, LATENCY: step.hops * delay})
        waits = [queue.service * others for queue, others in zip(queues, ahead, strict=True)]
        # Nothing serves more than one step at a time, which the approximation alone would allow.
        longest = max(range(len(queues)), key=lambda index: queues[index].service)
        unhindered = sum(parts.values()) + sum(queue.alone for queue in queues)
        waits[longest] += max(0.0, workers * queues[longest].service - unhindered - sum(waits))
        for queue, wait in zip(queues, waits, strict=True):
            parts[WORKER_LINK if queue.alone > _SPREAD * queue.service else queue.name] += queue.alone
            parts[queue.name] += wait
        rate_of_steps = workers / sum(parts.values())
        # The one that is being served has half of its time left, since all steps are alike.
        ahead = [rate_of_steps * (it.alone + wait - it.service / 2) for it, wait in zip(queues, waits, strict=True)]
        yield dict(parts)


class _Queue(NamedTuple):
    """Something that the workers share, with the seconds for which one step needs it."""

    name: str
    service: float
    on_own_link: float = 0.0  # which carries the bytes of all servers

    @property
    def alone(self) -> float:
        """The seconds for a worker that finds nobody ahead of it."""
        return max(self.service, self.on_own_link)


def _busiest(step: Step, weights: list[Weight], servers: int, amount: Callable[[Weight], float]) -> float:
    loads = [0.0] * servers
    for weight in weights:
        loads[weight.server if servers == step.servers else weight.turn % servers] += amount(weight)
    return max(loads)


def _weights(step: Step) -> list[Weight]:
    """The step's own; for all-reduce, whose gradients come packed, equal pieces of them."""
    if step.servers:
        return list(step.weights)
    nbytes = sum(collective.nbytes for collective in step.collectives) / _PIECES
    piece = Weight(0, 0, nbytes, nbytes, transfers=2 * len(step.collectives) / _PIECES, work=nbytes, is_table=False)
    return [piece._replace(turn=turn) for turn in range(_PIECES)]


def _collectives(step: Step) -> list[Collective]:
    """The step's own; for parameter servers, those that a strategy would make of its gradients."""
    if not step.servers:
        return list(step.collectives)
    dense = Collective(False, sum(weight.pushed for weight in step.weights if not weight.is_table))
    # A table's rows are gathered in three parts: how many there are, their values, and their numbers.
    tables = [(_INDEX_BYTES, it.pulled, it.pushed - it.pulled) for it in step.weights if it.is_table]
    # A step that is sent its batch is one of `fit`, which adds up its metrics apart.
    metrics = [Collective(False, _METRICS_BYTES)] if step.batch_bytes else []
    return [dense, *metrics, *(Collective(True, max(0, nbytes)) for sizes in tables for nbytes in sizes)]
