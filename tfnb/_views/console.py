"""A run's output for a terminal or a pipe: every line, once, after its task's name."""

import codecs
import contextlib
import threading
from collections.abc import Iterator

from .._launch.tasks import TaskSlot
from .._scripts.run import ScriptRun
from .._spec.names import names_of
from .._util import events, logfilter
from .panes import prefixed

_BLOCK = 1 << 20


class _Printer:
    """The printer of one task's log."""

    def __init__(self, slot: TaskSlot) -> None:
        self._slot = slot
        self._position = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""

    def print_new_lines(self, final: bool = False) -> None:
        size = self._slot.log.size()
        while self._position < size:
            end = self._slot.log.block_end(self._position, _BLOCK)
            text = self._unfinished + self._decoder.decode(self._slot.log.read(self._position, end))
            self._position = end
            finished, line_break, self._unfinished = text.rpartition("\n")
            self._print(finished + line_break)
        if final and self._unfinished:
            self._print(f"{self._unfinished}\n")

    def _print(self, text: str) -> None:
        # Of a progress bar, only its last state: a carriage return would write over the task's name.
        lines = logfilter.without_noise(text).split("\n")[:-1]
        lines = [line.rstrip("\r").rpartition("\r")[2].lstrip("\b") for line in lines]
        print("".join(f"{line}\n" for line in prefixed(self._slot.name, lines)), end="", flush=True)


def overdue_notice(run: ScriptRun) -> str:
    if not run.overdue:
        return ""
    return (
        f"Stopped {names_of(run.overdue)}, still running at the end of the grace period. "
        f"For more than {run.script.grace:g} s, use --grace SECONDS."
    )


@contextlib.contextmanager
def printed(run: ScriptRun) -> Iterator[None]:
    """Prints the run's output while the block runs. If that fails, as under ``| head``, the run ends."""
    printers, lock = {slot.name: _Printer(slot) for slot in run.slots}, threading.Lock()

    def listen(event: events.Event) -> None:
        if isinstance(event, events.OutputWritten):
            try:
                with lock:
                    if printer := printers.get(event.task):
                        printer.print_new_lines()
            except OSError as error:
                run.abort(error)

    try:
        with events.subscribed(listen):
            yield
    finally:
        with lock:
            while printers:
                printers.pop(next(iter(printers))).print_new_lines(final=True)
    if notice := overdue_notice(run):
        events.notify(notice)
