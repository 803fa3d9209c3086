"""Compares a report's transfers with the traffic that the switch measured."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from .._client.client import client
from .._engine import control
from .._errors import Error
from .._launch.network import Pair
from .._spec.names import NOTEBOOK
from .._util import size_text
from .entries import NOT_ATTRIBUTED, Certainty, SourceLocation, Transfer
from .report import PlacementReport

# The most bytes that TensorFlow's messages take beside the tensors, with room to spare.
_REQUEST, _REQUEST_FOR_A_TENSOR, _REPLY, _REPLY_FOR_AN_OUTPUT, _TRANSFER = 1000, 400, 150, 80, 700
_FRAMING = 0.003  # of the data, each way
_UNPROMPTED_REPLIES, _UNPROMPTED_REQUESTS = 2000, 20_000  # such as for what is collected meanwhile
_MOST_IN_TRANSIT = 100_000
_TOLERANCE = 0.02


@dataclass
class Overhead:
    """An upper bound of the bytes on a link that are no tensors: requests and graphs, and replies."""

    requests: int = 0
    replies: int = 0
    own: Counter[Pair] = field(default_factory=Counter)  # what tfnb itself made cross, as measured

    def add_request(self, inputs: int = 0, outputs: int = 0, times: int = 1) -> None:
        self.requests += (_REQUEST + _REQUEST_FOR_A_TENSOR * (inputs + outputs)) * times
        self.replies += (_REPLY + _REPLY_FOR_AN_OUTPUT * outputs) * times

    def add_graph(self, nbytes: int) -> None:
        # It goes to a task whole, and then again in parts, each with the functions that it calls.
        self.requests += 3 * nbytes
        self.replies += _REPLY

    def add_session_run(self, nbytes: int) -> None:
        self.add_graph(nbytes)
        self.replies += 2 * nbytes  # the run's trace

    def add(self, other: "Overhead") -> None:
        self.requests += other.requests
        self.replies += other.replies


class TrafficMeter:
    """The traffic since the meter was made. On a task, that is what the task sends and receives."""

    def __init__(self, home: str, overhead: Overhead) -> None:
        self._home, self._own = home, overhead.own
        self._network = client.network
        self._start = self._read()

    @contextlib.contextmanager
    def left_out(self, is_alone: bool) -> Iterator[None]:
        """Leaves the block's traffic out: all of it if nothing else is under way, and else what this process sends."""
        before = self._read() if self._home == NOTEBOOK else None
        try:
            yield
        finally:
            for pair, nbytes in ((self._read() or Counter()) - before).items() if before is not None else ():
                self._own[pair] += nbytes if is_alone or pair[0] == NOTEBOOK else 0

    def traffic(self) -> dict[Pair, int] | None:
        """None if it is not measured, or the cluster has changed."""
        now = self._read()
        if now is None or self._start is None or self._network is not client.network:
            return None
        return dict(now - self._start - self._own)

    def _read(self) -> Counter[Pair] | None:
        if self._home == NOTEBOOK:
            return Counter(self._network.traffic()) if self._network else None
        with contextlib.suppress(Error):
            if (rows := control.ask("traffic")) is not None:
                return Counter({(source, to): nbytes for source, to, nbytes in rows if self._home in (source, to)})
        return None


def reconcile(report: PlacementReport, measured: dict[Pair, int], overhead: Overhead, is_all_measured: bool) -> None:
    """Adds a transfer for each link on which more crossed than the report and its messages explain."""
    report.measured = measured
    attributed: Counter[Pair] = Counter()
    certain: Counter[Pair] = Counter()
    messages: Counter[frozenset[str]] = Counter()
    for transfer in report.transfers:
        pair = transfer.source, transfer.destination
        attributed[pair] += transfer.nbytes or 0
        certain[pair] += transfer.nbytes or 0 if transfer.certainty is Certainty.EXACT else 0
        messages[frozenset(pair)] += transfer.count
    for pair, nbytes in sorted(measured.items()):
        allowed = _TRANSFER * messages[frozenset(pair)] + _FRAMING * (nbytes + measured.get(pair[::-1], 0))
        if pair[1] == NOTEBOOK:
            allowed += _UNPROMPTED_REPLIES + overhead.replies
        else:
            allowed += _UNPROMPTED_REQUESTS + overhead.requests
        if (rest := nbytes - attributed[pair]) > allowed:
            report.transfers.append(Transfer(*pair, NOT_ATTRIBUTED, SourceLocation(), nbytes=rest, count=1))
    # What a task has sent last may still be on its way when its own block ends.
    for (source, destination), nbytes in certain.items() if report.home == NOTEBOOK and is_all_measured else ():
        found = measured.get((source, destination), 0)
        if nbytes > found * (1 + _TOLERANCE) + _MOST_IN_TRANSIT:
            report.unseen.append(
                f"From {source} to {destination}, only {size_text(found)} was measured where the report has "
                f"{size_text(nbytes)}. Go by the measured figure."
            )
