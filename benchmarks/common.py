"""What the benchmarks share."""

import os
import platform
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import TypeVar

import psutil

COMPARISON = ("Measure", "tfnb", "Peer", "Ratio", "Goal")

Name = TypeVar("Name")
Row = tuple[str, str, str, str, str]


def describe_machine() -> str:
    return (
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} "
        f"{platform.machine()}, Python {platform.python_version()}, TensorFlow {version('tensorflow')}, "
        f"ipyparallel {version('ipyparallel')}"
    )


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.{1 if value >= 9.95 else 2}f}"


def spread(samples: Sequence[float], unit: str = "s") -> str:
    """The median, then the range."""
    extent = f" ({figure(min(samples))}-{figure(max(samples))})" if len(samples) > 1 else ""
    return f"{figure(statistics.median(samples))} {unit}{extent}"


def goal_text(value: float, at_most: float | None, at_least: float | None = None, unit: str = "") -> str:
    if at_most is not None:
        return f"≤ {at_most:g}{unit}: {'met' if value <= at_most else 'missed'}"
    if at_least is not None:
        return f"≥ {at_least:g}{unit}: {'met' if value >= at_least else 'missed'}"
    return ""


def compared(
    measure: str,
    ours: Sequence[float],
    peer: str,
    theirs: Sequence[float],
    unit: str,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> Row:
    """A row of the comparison. Its goal is for the ratio of the medians."""
    ratio = round(statistics.median(ours) / statistics.median(theirs), 2)
    return (
        measure,
        spread(ours, unit),
        f"{peer}: {spread(theirs, unit)}",
        f"{ratio:.2f}",
        goal_text(ratio, at_most, at_least),
    )


def in_turns(rounds: int, contenders: Mapping[Name, Callable[[], Sequence[float]]]) -> dict[Name, list[float]]:
    """Each one's samples. They take turns, in changing order, so that a slow spell of the machine hits all alike."""
    order = random.Random(0)
    samples: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, sample in order.sample(list(contenders.items()), len(contenders)):
            samples[name] += sample()
    return samples


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"{describe_machine()}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
