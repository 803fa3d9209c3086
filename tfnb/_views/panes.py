"""A stretch of one task's output, as HTML or text."""

import codecs
import math
import time
from html import escape

from .._launch.tasks import TaskInstance, TaskSlot
from .._util import logfilter
from .markup import colour_of, preformatted, task_label
from .terminal import Terminal

# What one view may hold and send, however many tasks print however much.
_LINES_A_VIEW = 2000
_MOST_LINES = 500
_FEWEST_LINES = 25
_BYTES_A_LINE = 400


def height_for(panes: int) -> int:
    return min(_MOST_LINES, max(_FEWEST_LINES, _LINES_A_VIEW // panes))


class Pane:
    """The end of one task's output from `start` on, as a terminal would show it."""

    def __init__(
        self, slot: TaskSlot, start: int, height: int, hide_noise: bool = True, full_log_note: str = ""
    ) -> None:
        self.slot = slot
        self.position = start
        self.terminal = Terminal(height)
        self._hide_noise = hide_noise
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._skipped_bytes = 0
        self._count_is_exact = True
        self._full_log_note = full_log_note

    def read_to(self, end: int | None) -> None:
        log = self.slot.log
        end = log.size() if end is None else end
        if (skip_to := end - max(self.terminal.height, _FEWEST_LINES) * _BYTES_A_LINE) > self.position:
            line_breaks = log.count_lines(self.position, skip_to)
            self._count_is_exact &= log.is_whole(self.position, skip_to)
            self.terminal.skip(line_breaks)
            self._skipped_bytes += 0 if line_breaks else skip_to - self.position
            self.position = skip_to
        if end > self.position:
            text = self._decoder.decode(log.read(self.position, end))
            self.position = end
            self.terminal.feed(logfilter.without_noise(text) if self._hide_noise else text)

    @property
    def omission(self) -> str | None:
        if self.terminal.scrolled:
            what = f"{'' if self._count_is_exact else 'over '}{self.terminal.scrolled:,} earlier lines"
        elif self._skipped_bytes:
            what = f"{self._skipped_bytes:,} earlier bytes"
        else:
            return None
        log = self.slot.log
        kept = "the output is" if log.is_whole(0, self.position) else "the start and the end of the output are"
        where = self._full_log_note or (f" Until the cluster stops, {kept} in {log.path}" if log.path else "")
        return f"… {what} left out.{where}"

    @property
    def is_empty(self) -> bool:
        return not self.terminal.scrolled and not any(line.text() for line in self.terminal.lines)

    def text_lines(self) -> list[str]:
        return [*filter(None, [self.omission]), *(line.text() for line in self.terminal.lines)]

    def html(self, status: str = "", footer: str = "") -> str:
        """The pane as HTML, which `status` and `footer` are already."""
        text = "" if self.is_empty else "\n".join(line.html() for line in self.terminal.lines)
        return pane_html(self.slot.name, status, text, self.omission, footer)


def pane_html(task: str, status: str, text: str, note: str | None = None, footer: str = "") -> str:
    """The frame of a pane. `note` is plain text; the other parts are HTML."""
    above = f'<div class="tfnb-note">{escape(note)}</div>' if note else ""
    body = f'<blockquote class="tfnb-scroll">{preformatted(text)}</blockquote>' if text else ""
    return (
        f'<div class="tfnb-pane" data-task="{task}" style="--tfnb-task:{colour_of(task)}">'
        f'<div class="tfnb-head">{task_label(task)} {status}</div>{above}{body}{footer}</div>'
    )


def pause_note(instance: TaskInstance) -> str:
    """When the task's pause will end, as HTML; empty if it is not paused."""
    if not instance.paused or instance.exit_reason:
        return ""
    left = max(0, instance.resume_at - time.monotonic())
    words = f"resumes in {math.ceil(left):,} s" if math.isfinite(left) else "until resumed"
    return f' <span class="tfnb-note">{words}</span>'


def grid(panes: list[str]) -> str:
    return f'<div class="tfnb-panes">{"".join(panes)}</div>' if panes else ""


def prefixed(task: str, lines: list[str]) -> list[str]:
    return [f"[{task}] {line}".rstrip() for line in lines]
