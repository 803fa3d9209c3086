"""The network of one cluster or run, as the kernel sees it: its settings, and the bytes that the switch has counted."""

import contextlib
import math
import mmap
import os
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict

from .._net.listeners import shared_path
from .._spec.names import NOTEBOOK, abbreviate, abbreviate_by
from .._spec.network import LinkSettings, rate_text
from .._switch import capacity
from .._switch.client import SwitchReported, memory_file, switch
from .._switch.protocol import BUFFER_LIMIT, Cut, NetworkSettings
from .._switch.servers import Access
from .._util import duration_text, events, size_text

Pair = tuple[str, str]  # a source and a destination

_LONGEST_EXEMPTION = 60
_ALWAYS_CARRIED = 2e8  # bits a second; no estimate is needed below this


class NetworkChanged(events.Event):
    """A change of a network's rates, delays or cuts."""


class _Counts(dict[Pair, int]):
    """A dict in which a pair that has sent nothing reads as 0. Unlike a Counter, it prints as a dict."""

    def __missing__(self, _: Pair) -> int:
        return 0


class Network:
    """The links between a group's tasks, and to the notebook. Whoever makes one must close it.

    A script's tasks end by themselves, so their last answers must arrive. A cluster's end only by a fault.
    """

    def __init__(self, tasks: Sequence[str], *, for_script: bool = False) -> None:
        self._for_script = for_script
        self.ends = [NOTEBOOK, *tasks]
        self.links = dict.fromkeys(self.ends, LinkSettings())
        self.rates: dict[Pair, float] = {}  # in bytes a second, between the last two samples
        self._name = secrets.token_hex(4)
        self._lock = threading.RLock()
        self._cuts: list[Cut] = []
        self._exempt_until, self._exemptions = 0.0, 0
        self._is_sent = False
        self._sampled: tuple[float, dict[Pair, int]] = time.monotonic(), {}
        self._file = memory_file()
        os.ftruncate(self._file, 8 * len(self.ends) ** 2)
        self._counters = memoryview(mmap.mmap(self._file, 0)).cast("Q")
        self._unsubscribe = events.subscribe(self._on_event)
        self.control = switch.hold(self)

    def close(self) -> None:
        """Ends its connections. The counts stay."""
        with self._lock:
            self._unsubscribe()
            switch.tell("remove", network=self._name)
            switch.release(self)
            os.close(self._file)
            self._file, self.rates, self._cuts = -1, {}, []
            self._counters = memoryview(self._counters.tobytes()).cast("Q")  # the map holds a descriptor

    def access_of(self, task: str) -> Access:
        if not self._is_sent:  # not sooner, so that the switch starts while TensorFlow loads
            self._send()
        return Access(control=self.control, network=self._name, end=self.ends.index(task))

    # Counting

    def traffic(self) -> dict[Pair, int]:
        counts = enumerate(self._counters.tolist())
        return _Counts({(self.ends[at // len(self.ends)], self.ends[at % len(self.ends)]): n for at, n in counts if n})

    def sample(self) -> None:
        """Brings `rates` up to date."""
        (then, before), (now, counts) = self._sampled, (time.monotonic(), self.traffic())
        self._sampled = now, counts
        self.rates = {pair: (n - before.get(pair, 0)) / (now - then) for pair, n in counts.items()}

    # Slowing

    def set_links(self, tasks: Collection[str], link: LinkSettings) -> None:
        with self._lock:
            self.links = self.links | dict.fromkeys(tasks, link)
            self._apply()
        if link.rate > _ALWAYS_CARRIED and link.rate > (highest := capacity.highest_rate()):
            events.notify(
                f"This machine can't carry {rate_text(link.rate)}: by a quick estimate, all links together reach "
                f"about {rate_text(float(f'{highest:.1g}'))}. Times will be longer than on such a network."
            )

    def cut(self, tasks: Collection[str], others: Collection[str], seconds: float) -> None:
        with self._lock:
            first, second = ([self.ends.index(name) for name in names] for names in (tasks, others))
            self._cuts = [*self.cuts(), Cut(first, second, time.monotonic() + seconds)]
            self._apply()

    def reset(self) -> None:
        with self._lock:
            self.links, self._cuts = dict.fromkeys(self.ends, LinkSettings()), []
            self._apply()

    def cuts(self) -> list[Cut]:
        """Those that have not healed."""
        return [cut for cut in self._cuts if cut.until > time.monotonic()]

    def is_cut(self, first: str, second: str = NOTEBOOK) -> bool:
        return any(cut.separates(self.ends.index(first), self.ends.index(second)) for cut in self.cuts())

    @contextlib.contextmanager
    def notebook_exempt(self) -> Iterator[None]:
        """Lets the notebook's traffic through at full speed during the block, which must be short."""
        self._exempt(1)
        try:
            yield
        finally:
            self._exempt(-1)

    def _exempt(self, change: int) -> None:
        with self._lock:
            self._exemptions += change
            self._exempt_until = time.monotonic() + _LONGEST_EXEMPTION if self._exemptions else 0.0
            self._send(switch.tell)

    def _apply(self) -> None:
        self._send()
        events.publish(NetworkChanged())

    def _send(self, send: Callable[..., object] = switch.request) -> None:
        if self._file >= 0:
            rates, delays = zip(*((link.rate / 8, link.delay) for link in self.links.values()), strict=True)
            counters = shared_path(self._file)
            settings = NetworkSettings(counters, rates, delays, self._cuts, self._exempt_until, self._for_script)
            send("configure", network=self._name, settings=asdict(settings))
            self._is_sent = True

    # In words

    def describe_links(self) -> list[str]:
        """A clause for each setting in use, such as ``ps:0 has 1 Gbit/s``."""
        slowed = {name: str(link) for name, link in self.links.items() if link}
        if len(slowed) == len(self.ends) - 1 and len(set(slowed.values())) == 1:
            return [f"every task has {slowed[self.ends[1]]}"]
        groups = abbreviate_by(slowed).items()
        return [f"{names} {'has' if names in slowed else 'have'} {link}" for link, names in groups]

    def describe_cuts(self, with_time: bool = False) -> list[str]:
        clauses = []
        for cut in self.cuts():
            is_from_all = len(cut.ends) + len(cut.others) == len(self.ends)
            others = "" if is_from_all else f" from {self._names(cut.others)}"
            left = f" for another {math.ceil(cut.until - time.monotonic()):,} s" if with_time else ""
            clauses.append(f"{self._names(cut.ends)} {'is' if len(cut.ends) == 1 else 'are'} cut off{others}{left}")
        return clauses

    def describe(self) -> str:
        """What slows it now; empty if nothing does."""
        return "; ".join([*self.describe_links(), *self.describe_cuts()])

    def _names(self, ends: Sequence[int]) -> str:
        tasks = abbreviate(self.ends[end] for end in ends if end)
        return " and ".join(filter(None, [tasks, "the notebook" * (0 in ends)]))

    def _on_event(self, event: events.Event) -> None:
        if not isinstance(event, SwitchReported) or (message := event.message)["network"] != self._name:
            return
        if message["kind"] == "healed":
            with self._lock:
                self._cuts = []
            events.publish(NetworkChanged())
            events.notify("The cut was ended so that the interrupt could take effect.")
        elif message["kind"] == "exempted":
            events.notify("The notebook's call was let through the cut so that the interrupt could take effect.")
        elif message["kind"] == "shortfall":
            events.notify(
                f"This machine can't carry {rate_text(8 * message['asked'])}: with data waiting, links reached about "
                f"{rate_text(8 * message['carried'])}. Times are longer than on such a network. Ask for a lower rate."
            )
        else:
            events.notify(
                f"The switch can't carry this rate: it holds at most {size_text(BUFFER_LIMIT)} on their way, and a "
                f"delay of {duration_text(message['delay'])} needs more. Times are longer than on such a network."
            )


def cut_words(network: Network | None) -> str:
    """The sentences that name the cuts, and the way to end them; empty if there are none."""
    clauses = network.describe_cuts(with_time=True) if network else []
    return f"{'; '.join(clauses)}. To end that now, run: %tfnet off" if clauses else ""


def slowed_words(*descriptions: str) -> str:
    """The sentence that goes with a time that was taken under these settings; empty if none slowed the network."""
    if not any(descriptions):
        return ""
    if len(set(descriptions)) == 1:
        return f"The network was slowed: {descriptions[0]}."
    return f"The network was slowed for a part of the time: {'; then '.join(filter(None, descriptions))}."


@contextlib.contextmanager
def recording_settings(network: Network | None) -> Iterator[Callable[[], str]]:
    """Gives a function that tells, in `slowed_words`, of every setting that the network has had in the block."""
    seen: list[str] = []

    def look(event: events.Event | None = None) -> None:
        if network and isinstance(event, NetworkChanged | None) and [now := network.describe()] != seen[-1:]:
            seen.append(now)

    def words() -> str:
        look()
        return slowed_words(*seen)

    look()
    with events.subscribed(look):
        yield words
