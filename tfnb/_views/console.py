"""A run's output for a terminal or a pipe: every line, once, after its task's name."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Iterator

from .._scripts.crew import Hand
from .._scripts.run import ScriptRun
from .._spec.names import abbreviate
from .._util import events, logfilter
from .panes import prefixed

_BLOCK = 1 << 20


class _Relay:
    def __init__(self, hand: Hand) -> None:
        self._hand = hand
        self._position = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""

    def print_new_lines(self, final: bool = False) -> None:
        size = self._hand.log.size()
        while self._position < size:
            end = min(size, self._position + _BLOCK)
            text = self._unfinished + self._decoder.decode(self._hand.log.read(self._position, end))
            self._position = end
            finished, line_break, self._unfinished = text.rpartition("\n")
            self._print(finished + line_break)
        if final and self._unfinished:
            self._print(f"{self._unfinished}\n")

    def _print(self, text: str) -> None:
        # Of a progress bar, only its last state: a carriage return would write over the task's name.
        lines = [
            line.rstrip("\r").rpartition("\r")[2].lstrip("\b") for line in logfilter.without_noise(text).split("\n")
        ]
        print("".join(f"{line}\n" for line in prefixed(self._hand.name, lines[:-1])), end="", flush=True)


def overdue_notice(run: ScriptRun) -> str:
    if not run.overdue:
        return ""
    return (
        f"Stopped {abbreviate(hand.name for hand in run.overdue)}, still running at the end of the grace period. "
        f"For more than {run.script.grace:g} s, use --grace SECONDS."
    )


@contextlib.contextmanager
def relayed(run: ScriptRun) -> Iterator[None]:
    relays = {hand.name: _Relay(hand) for hand in run.hands}
    run.on_change = lambda hand: relays[hand.name].print_new_lines()
    try:
        yield
    finally:
        for relay in relays.values():
            relay.print_new_lines(final=True)
    if notice := overdue_notice(run):
        events.publish(events.Notice(notice))
