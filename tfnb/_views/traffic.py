"""The live map of a cluster's traffic: a row for each sender, and a column for each receiver."""

import math
import re
from collections import Counter, deque
from collections.abc import Mapping
from html import escape

from .._cluster.cluster import Cluster
from .._launch.network import Network, NetworkChanged, Pair
from .._spec.names import NOTEBOOK
from .._spec.network import rate_text
from .._util import events, size_text, table_text
from .cell_outputs import has_widgets, show_text
from .live import LiveHtml, WidgetOutputs
from .markup import task_label
from .repainter import Repainter

_MOST_UPRIGHT = 9  # with more ends, the columns' names are turned
_MOST_WITH_FIGURES = 21  # with more, a cell has only its shade and a tooltip
_MOST_SAVED = 8  # of the places where it is shown, those whose snapshots are kept up to date
_DARKEST = 45  # percent; text stays readable on it in any theme
_QUIET = 1000  # bytes a second
_NOT_LIVE = "Not live: the traffic when the notebook was saved. While the cluster runs, %tfnet shows it live."


class _TrafficMap:
    """The widget. There is one a cluster, however often it is shown."""

    def __init__(self, cluster: Cluster, network: Network) -> None:
        self.cluster, self._network = cluster, network
        self._live = LiveHtml(self._html())
        self._shown: deque[WidgetOutputs] = deque(maxlen=_MOST_SAVED)
        relevant = (events.UsageSampled, events.TaskChanged, NetworkChanged)
        self._repainter = Repainter(self._paint, lambda event: isinstance(event, relevant))
        self._repainter.start()

    def show(self) -> None:
        self._live.set(self._html())
        text = settings_text(self.cluster)  # and no figures, which differ from one run to the next
        snapshot = (self._html(live=False), text)
        self._shown.append(WidgetOutputs(self._live, "dashboard", "traffic", snapshot=snapshot, note=_NOT_LIVE))

    def _paint(self) -> int:
        if self.cluster._stopped:
            self._repainter.stop()
        due = [shown for shown in list(self._shown) if shown.may_save or self.cluster._stopped]
        snapshot = self._html(live=False) if due else ""
        return sum(shown.save(snapshot) for shown in due) + self._live.set(self._html())

    def _html(self, live: bool = True) -> str:
        network, ends = self._network, self._network.ends
        totals, rates = network.traffic(), network.rates if live and not self.cluster._stopped else {}
        (sent, received), (rate_out, rate_in) = by_end(totals), by_end(rates)
        most = max(totals.values(), default=1)
        head = "".join(f'<th scope="col"><div>{task_label(end)}</div></th>' for end in ends)
        rows = [
            f'<tr data-task="{source}"><th scope="row">{task_label(source)}</th>'
            + "".join(self._cell((source, end), totals, rates, most) for end in ends)
            + f"{self._sum_cell(source, sent[source], rate_out[source])}</tr>"
            for source in ends
        ]
        foot = "".join(self._sum_cell(end, received[end], rate_in[end]) for end in ends)
        state = "The cluster has stopped." if self.cluster._stopped and live else settings_text(self.cluster)
        legend = ", and below them the last second's. A bar shows how full a slowed link is." if live else "."
        classes = ["tfnb-map", "tfnb-turned" * (len(ends) > _MOST_UPRIGHT), "tfnb-dense" * self._is_dense]
        return (
            '<div class="tfnb-dashboard tfnb-live"><div class="tfnb-title"><b>Traffic</b> '
            f'<span class="tfnb-note">{escape(state)}</span></div><div class="{" ".join(classes).strip()}"><table>'
            f'<thead><tr><th class="tfnb-note">from ↓ to →</th>{head}<th scope="col">Sent</th></tr></thead>'
            f'<tbody>{"".join(rows)}<tr><th scope="row">Received</th>{foot}<td></td></tr></tbody></table></div>'
            f'<div class="tfnb-note tfnb-legend">Bytes so far{legend}</div></div>'
        )

    @property
    def _is_dense(self) -> bool:
        return len(self._network.ends) > _MOST_WITH_FIGURES

    def _cell(self, pair: Pair, totals: Mapping[Pair, int], rates: Mapping[Pair, float], most: int) -> str:
        total, rate, is_cut = totals.get(pair, 0), rates.get(pair, 0), self._network.is_cut(*pair)
        if pair[0] == pair[1]:
            return '<td class="tfnb-self"></td>'
        if not total and not is_cut:
            return "<td></td>"
        title = f"{pair[0]} to {pair[1]}: {size_text(total)}, now {rate_text(8 * rate)}{', cut' * is_cut}"
        figures = "" if self._is_dense else self._figures(total, "cut" if is_cut else speed_text(rate))
        shade = _DARKEST * math.sqrt(total / most)
        return f'<td{" class=tfnb-cut" * is_cut} style="--tfnb-shade:{shade:.0f}%" title="{title}">{figures}</td>'

    def _figures(self, total: float, below: str) -> str:
        html = f"{size_text(total)}<small>{below}</small>"
        # As in 49M, so that the columns of 16 tasks fit a laptop's screen.
        return re.sub(r" ([kMG]?)B", r"\1", html) if len(self._network.ends) > _MOST_UPRIGHT else html

    def _sum_cell(self, end: str, total: float, rate: float) -> str:
        figures = f"<div>{self._figures(total, speed_text(rate))}</div>"
        return f'<td class="tfnb-sum">{figures}{load_bar(self._network, end, rate)}</td>'


def by_end(amounts: Mapping[Pair, float]) -> tuple[Counter[str], Counter[str]]:
    """The sums that each end sends, and receives."""
    sent: Counter[str] = Counter()
    received: Counter[str] = Counter()
    for (source, destination), amount in amounts.items():
        sent[source] += round(amount)
        received[destination] += round(amount)
    return sent, received


def speed_text(rate: float) -> str:
    return f"{size_text(rate)}/s" if rate >= _QUIET else ""


def load_bar(network: Network, end: str, rate: float) -> str:
    """A bar that shows how much of the end's link a rate takes, if the link has a limit."""
    if not (limit := network.links[end].rate):
        return ""
    share = min(1.0, 8 * rate / limit)
    kind = "tfnb-load tfnb-full" if share >= 0.9 else "tfnb-load"
    return f'<span class="{kind}" title="{share:.0%} of {rate_text(limit)}"><i style="width:{share:.0%}"></i></span>'


def settings_text(cluster: Cluster) -> str:
    network = cluster._group.network
    clauses = [*network.describe_links(), *network.describe_cuts(with_time=True)] if network else []
    return f"The network is slowed: {'; '.join(clauses)}." if clauses else "The network runs at full speed."


def _as_text(cluster: Cluster) -> str:
    totals, ends = cluster.traffic(), [NOTEBOOK, *(task.name for task in cluster.tasks)]
    rows = [[a, *(size_text(totals[a, b]) if (a, b) in totals else "-" for b in ends)] for a in ends]
    return "\n".join([settings_text(cluster), *table_text([["from / to", *ends], *rows], "<" + ">" * len(ends))])


_map: _TrafficMap | None = None


def show_traffic(cluster: Cluster) -> None:
    global _map
    network = cluster._group.require_network("Traffic is not measured")
    if not has_widgets():
        show_text(_as_text(cluster))
        return
    if not _map or _map.cluster is not cluster:
        _map = _TrafficMap(cluster, network)
    _map.show()
