"""How much each task's link carried during a profile, and how full that made it."""

import dataclasses
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._launch.network import Network, Pair
from .._spec.network import LinkSettings
from .._util import group_by
from .spans import TRANSFER, Span


@dataclass(frozen=True)
class LinkUse:
    """The bytes that a task sent and received. The shares of its link's rate are None if that had no limit."""

    sent: int
    received: int
    sent_share: float | None
    received_share: float | None

    @property
    def share(self) -> float | None:
        """That of the fuller direction."""
        return None if self.sent_share is None else max(self.sent_share, self.received_share or 0)


class TrafficRecorder:
    """The traffic from now until `stop`, or for `limit` seconds."""

    def __init__(self, network: Network | None, limit: float) -> None:
        self.traffic: dict[Pair, int] | None = None  # stays so if it is not measured
        self.links: dict[str, LinkSettings] | None = dict(network.links) if network else {}  # None if they changed
        self._network, self._before = network, Counter(network.traffic() if network else ())
        self._limit = threading.Timer(limit, self.stop)
        self._limit.daemon = True
        self._limit.start()

    def stop(self) -> None:
        self._limit.cancel()
        if self._network and self.traffic is None:
            self.traffic = dict(Counter(self._network.traffic()) - self._before)
            self.links = self.links if self.links == self._network.links else None


def link_uses(
    tasks: Sequence[str], traffic: Mapping[Pair, int], rates: Mapping[str, float], seconds: float
) -> dict[str, LinkUse]:
    """`rates` are in bits a second."""
    uses = {}
    for task in tasks:
        sent, received = (sum(nbytes for pair, nbytes in traffic.items() if pair[end] == task) for end in (0, 1))
        capacity = rates.get(task, 0) / 8 * seconds
        uses[task] = LinkUse(sent, received, *((sent / capacity, received / capacity) if capacity else (None, None)))
    return uses


def with_estimated_sizes(spans: Sequence[Span], traffic: Mapping[Pair, int]) -> list[Span]:
    """Shares what a link carried beyond the known sizes among its other transfers, by how long they took."""
    sizes: dict[tuple[Pair, float, float], int] = {}
    for pair, own in group_by((span for span in spans if span.op == "_Recv" and span.kind == TRANSFER), _pair).items():
        unsized = [span for span in own if span.nbytes is None]
        rest = max(0, traffic.get(pair, 0) - sum(span.nbytes or 0 for span in own))
        seconds = sum(span.seconds for span in unsized)
        sizes |= {(pair, span.start, span.end): round(rest * span.seconds / seconds) for span in unsized}
    estimated = (sizes.get((_pair(span), span.start, span.end)) if span.kind == TRANSFER else None for span in spans)
    return [
        span if size is None else dataclasses.replace(span, nbytes=size, is_estimate=True)
        for span, size in zip(spans, estimated, strict=True)
    ]


def _pair(span: Span) -> Pair:
    return (span.peer, span.task) if span.op == "_Recv" else (span.task, span.peer)
