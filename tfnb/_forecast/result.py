"""A forecast, as data and as text."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .._spec.network import LinkSettings
from .._util import plural, table_text

_MOST_ROWS = 8


class Estimate(NamedTuple):
    """The estimate for one cluster. With a `ps` of 0, it trains with all-reduce."""

    workers: int
    ps: int
    steps_per_second: float  # updates of the weights, as a progress bar counts them
    batches_per_second: float  # a step of all-reduce takes a batch from each worker
    bottleneck: str


@dataclass(eq=False, repr=False)
class Forecast:
    """An estimate of how fast a profiled step trains on other clusters.

    `steps_per_second` and `bottleneck` are for the largest cluster that was asked for. `estimates` has all of them.
    """

    __module__ = "tfnb"

    chosen: Estimate
    estimates: list[Estimate]
    worthwhile_workers: dict[
        int, int | None
    ]  # by `ps`: doubling them adds under a quarter. None if it always adds more
    notes: list[str]
    assumptions: list[str]
    _link: LinkSettings = field(default_factory=LinkSettings)
    _one_worker: float = 0.0  # its batches a second, of which perfect scaling is a multiple

    @property
    def steps_per_second(self) -> float:
        return self.chosen.steps_per_second

    @property
    def bottleneck(self) -> str:
        return self.chosen.bottleneck

    def __repr__(self) -> str:
        headings, *rows = table_of(self)
        cells = [[name for heading in headings[1:] for name in (heading[0], "")]]
        cells = [["workers", *cells[0]], *([row[0][0], *(text for cell in row[1:] for text in cell)] for row in rows)]
        lines = [f"Forecast, an estimate: {headline(self)}", "", "Batches a second, and the bottleneck:"]
        lines += table_text(cells, ">" + "><" * (len(headings) - 1))
        return "\n".join([*lines, "", *self.notes, "", "It assumes:", *(f"- {line}" for line in self.assumptions)])


def strategy_text(servers: int) -> str:
    return f"{servers:,} ps" if servers else "all-reduce"


def rate_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def headline(forecast: Forecast) -> str:
    chosen, link = forecast.chosen, forecast._link
    batches = f" ({rate_figure(chosen.batches_per_second)} batches)" if not chosen.ps and chosen.workers > 1 else ""
    return (
        f"{rate_figure(chosen.steps_per_second)} steps a second{batches} with {plural(chosen.workers, 'worker')} and "
        f"{strategy_text(chosen.ps)}, at {link}. The bottleneck: {chosen.bottleneck}."
    )


def table_of(forecast: Forecast) -> list[list[tuple[str, str]]]:
    """The headings, and then some numbers of workers, each with a figure and a bottleneck for each strategy."""
    found = {(estimate.workers, estimate.ps): estimate for estimate in forecast.estimates}
    counts = sorted({workers for workers, _ in found})
    if len(counts) > _MOST_ROWS:
        powers = [count for count in counts[1:-1] if count.bit_count() == 1] or counts[1:-1]
        counts = [counts[0], *powers[:: -(-len(powers) // (_MOST_ROWS - 2))], counts[-1]]
    strategies = list(forecast.worthwhile_workers)
    rows = [[("Workers", ""), *((strategy_text(servers), "") for servers in strategies)]]
    for workers in sorted({*counts, forecast.chosen.workers}):
        estimates = (found[workers, servers] for servers in strategies)
        rows.append([(f"{workers:,}", ""), *((rate_figure(it.batches_per_second), it.bottleneck) for it in estimates)])
    return rows
