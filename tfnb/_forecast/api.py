"""``tfnb.forecast``."""

from collections.abc import Iterable, Iterator
from typing import Any

from .._errors import Error
from .._profile.result import Profile
from .._profile.step import Step
from .._spec.counts import MOST_COUNT, is_whole_number, parse_counts
from .._spec.network import LinkSettings
from .._util import duration_text, plural, size_text
from .model import Model, Parts
from .result import Estimate, Forecast, rate_figure, strategy_text

Counts = int | str | Iterable[int] | None

_SHOWN_WORKERS, _SHOWN_SERVERS = 64, (1, 2, 4)
_MOST_STRATEGIES = 8
_HORIZON = 2048  # workers, in the search for where more stop paying
_WORTHWHILE = 1.25  # times the throughput, for twice the workers
_UNEVEN = 1.2  # times the throughput, if the variables were split
_FEW_STEPS = 10


def forecast(
    profile: Profile,
    *,
    workers: Counts = None,
    ps: Counts = None,
    bandwidth: str | float | None = None,
    latency: str | float | None = None,
) -> Forecast:
    """Estimates how fast the profile's training runs on other clusters, whose tasks each have a machine of their own.

    ::

        with tfnb.profile() as profile:
            model.fit(x, y)
        tfnb.forecast(profile, workers=16, ps=2, bandwidth="10Gbit", latency="0.1ms").steps_per_second

    `workers` and `ps` are a number, several, or text such as ``"1-64"``; ``ps=0`` stands for all-reduce. The network is
    given as for `Cluster.set_network`. What is left out stays as it was in the profile.
    """
    __tracebackhide__ = True
    if not isinstance(profile, Profile):
        raise Error(
            f"A forecast needs a profile, and this is a {type(profile).__name__}.",
            "Record some steps of training under `%%tfprofile -o profile`, and then run: %tfforecast profile",
        )
    counts, servers = _counts("workers", workers, least=1), _counts("ps", ps, least=0)
    if len(servers) > _MOST_STRATEGIES:
        raise Error(f"{len(servers):,} numbers of servers are too many to compare.", "Give a few, as in: 1,2,4,8")
    asked = LinkSettings.checked(bandwidth, latency)
    if isinstance(step := profile._step, Error):
        raise Error(step.cause, step.fix)
    link = LinkSettings(
        step.link.rate if bandwidth is None else asked.rate, step.link.delay if latency is None else asked.delay
    )
    chosen = max(counts, default=step.workers), max(servers, default=step.servers)
    if len(counts) < 2:
        counts = list(range(1, (chosen[0] if counts else max(chosen[0], _SHOWN_WORKERS)) + 1))
    servers = sorted({*(servers if any(servers) else _SHOWN_SERVERS), chosen[1]} - {0})
    return _forecast(Model(step), link, counts, [*servers, 0], chosen)


def _forecast(
    model: Model, link: LinkSettings, counts: list[int], strategies: list[int], chosen: tuple[int, int]
) -> Forecast:
    curves = {servers: _curve(model, servers, link, max(counts[-1], _HORIZON)) for servers in strategies}
    worthwhile = {servers: _worthwhile_workers(curve) for servers, curve in curves.items()}
    return Forecast(
        curves[chosen[1]][chosen[0] - 1],
        [curve[count - 1] for curve in curves.values() for count in counts],
        worthwhile,
        list(_notes(model, link, curves, worthwhile, counts[-1])),
        _assumptions(model.step, model.own_seconds),
        link,
        curves[chosen[1]][0].batches_per_second,
    )


def _counts(name: str, given: Any, least: int) -> list[int]:
    if given is None:
        return []
    found = parse_counts(given) if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    counts = set()
    for count in found:
        if not is_whole_number(count) or not least <= int(count) <= MOST_COUNT:
            raise Error(f"{name} can't be {count!r}.", f"Give whole numbers from {least} to {MOST_COUNT:,}.")
        counts.add(int(count))
    if not counts:
        raise Error(f"{name} holds no number.", "Give one or more, or leave it out.")
    return sorted(counts)


def _curve(model: Model, servers: int, link: LinkSettings, most: int, is_even: bool = False) -> list[Estimate]:
    def estimate(workers: int, parts: Parts) -> Estimate:
        batches = workers / sum(parts.values())
        return Estimate(
            workers, servers, batches if servers else batches / workers, batches, max(parts, key=parts.__getitem__)
        )

    return [estimate(*pair) for pair in enumerate(model.steps(servers, link, most, is_even), 1)]


def _worthwhile_workers(curve: list[Estimate]) -> int | None:
    """The fewest workers from which doubling them never pays again."""
    rates = [0, *(estimate.batches_per_second for estimate in curve)]
    half = len(curve) // 2
    last = max((count for count in range(1, half + 1) if rates[2 * count] >= _WORTHWHILE * rates[count]), default=0)
    return None if last == half else last + 1


def _notes(
    model: Model, link: LinkSettings, curves: dict[int, list[Estimate]], worthwhile: dict[int, int | None], most: int
) -> Iterator[str]:
    limits = [
        f"{strategy_text(servers)} {f'at {count:,}' if count else f'beyond {_HORIZON // 2:,}'}"
        for servers, count in worthwhile.items()
    ]
    yield f"More workers stop paying where twice as many add less than a quarter: with {'; with '.join(limits)}."
    best = max((curve[most - 1] for curve in curves.values()), key=lambda estimate: estimate.batches_per_second)
    yield f"With {plural(most, 'worker')}, {strategy_text(best.ps)} is fastest."
    if (alone := curves[0][0].batches_per_second) > best.batches_per_second:
        yield (
            f"One worker alone, with no network, is faster still: {rate_figure(alone)} batches a second. "
            "Distributing this needs larger batches or a faster network."
        )
    gains = []
    for servers in (servers for servers in curves if servers > 1 and model.step.servers):
        split = _curve(model, servers, link, most, is_even=True)[-1].batches_per_second
        if split >= _UNEVEN * curves[servers][most - 1].batches_per_second:
            gains.append(f"{rate_figure(split)} with {strategy_text(servers)}")
    if gains:
        yield (
            "Whole variables go to the servers in turn, which loads them unevenly. Split by a `variable_partitioner`, "
            f"they would give {plural(most, 'worker')} more batches a second: {', '.join(gains)}."
        )
    if model.step.steps < _FEW_STEPS:
        yield f"The profile has only {plural(model.step.steps, 'step')}. Take 20 or more for a steadier figure."
    if model.step.link:
        yield "The profile's network was slowed, which hides a worker's own time. At full speed, the figure is better."


def _assumptions(step: Step, own_seconds: float) -> list[str]:
    if step.servers:
        pulled, pushed = (
            size_text(sum(getattr(weight, way) for weight in step.weights)) for way in ("pulled", "pushed")
        )
        moves = (
            f"fetches {pulled} and sends {pushed}, and the servers work on it for {duration_text(step.server_compute)}"
        )
        other = "Under all-reduce, the dense gradients are packed into one collective, and a table's rows are gathered."
    else:
        nbytes = size_text(sum(collective.nbytes for collective in step.collectives))
        moves = f"puts {nbytes} into {plural(len(step.collectives), 'collective')}"
        other = "On parameter servers, the variables are spread evenly, and the update takes the servers no time."
    return [
        f"A step is as in the profile ({plural(step.steps, 'step')} on {plural(step.workers, 'worker')}): it takes a "
        f"worker {duration_text(own_seconds)} of its own, {moves}.",
        "Each task has a machine as fast as its share of this one was, and a link of that rate each way. Nothing else "
        "is on the network, and TensorFlow can fill a link.",
        "Each worker keeps its batch size, never waits for data or for the coordinator's next call, and none is slow.",
        "An epoch is long. Workers that share a server begin it together, and are slower until they have spread out.",
        other,
        "It says nothing of accuracy: more workers make gradients staler, or the whole batch larger.",
    ]
