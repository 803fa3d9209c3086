"""One life of a task, from a start to a death."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(eq=False)
class Incarnation:
    """Variables and results hang on this, not on the task's name, which a later life takes over."""

    name: str
    address: str
    exit_reason: str | None = None  # completes "ps:0 ...", as in "was restarted"
    fix_hint: str = ""  # how to get a working task back, while that is still needed
    resolved: tuple[str, ...] = ()  # the address in numbers, if it has a host's name
    paused: bool = False

    @property
    def endpoints(self) -> tuple[str, ...]:
        return self.resolved or (self.address,)
