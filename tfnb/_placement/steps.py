"""Decides which function is the step of a trace, and how many steps it took."""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple


class StepFunction(NamedTuple):
    """The function that is a trace's step, and how many steps it took."""

    function: str
    times: int


class StepCounter:
    """The counts of calls and of updates, by the user's name of the function."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self._updates: dict[str, Counter[Hashable]] = defaultdict(Counter)
        self._update_bytes: dict[str, Counter[Hashable]] = defaultdict(Counter)
        self._thread = threading.local()

    @property
    def function(self) -> str:
        """The function that this thread's transfers count for; empty if there is none."""
        return getattr(self._thread, "function", "")

    @contextlib.contextmanager
    def counting_for(self, function: str) -> Iterator[None]:
        before, self._thread.function = self.function, function
        try:
            yield
        finally:
            self._thread.function = before

    def set_function(self, function: str) -> None:
        """Lasts until the end of the `counting_for` block that it is in."""
        self._thread.function = function

    def add_update(self, key: Hashable, times: int, nbytes: float | None) -> None:
        """Notes a gradient or an update that crossed, or a collective."""
        self._updates[self.function][key] += times
        self._update_bytes[self.function][key] += round((nbytes or 1) * times)

    def steps(self, moved: Mapping[str, int]) -> StepFunction | None:
        """The step function and its steps, given the bytes that each function moved.

        One call may hold a loop of steps, so a step is one crossing of the heaviest update.
        """
        updating = [name for name, sizes in self._update_bytes.items() if name and sizes.total()]
        if name := max(updating, key=lambda name: self._update_bytes[name].total(), default=None):
            heaviest = self._update_bytes[name].most_common(1)[0][0]
            return StepFunction(name, self._updates[name][heaviest])
        repeated = [name for name, calls in self.calls.items() if calls > 1 and moved.get(name)]
        name = max(repeated, key=moved.__getitem__, default=None)
        return StepFunction(name, self.calls[name]) if name else None
