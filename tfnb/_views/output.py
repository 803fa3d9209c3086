"""Task output under a cell: live while it runs, and plain HTML and text afterwards."""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable, Mapping, Sequence
from html import escape

from .._cluster.failure_text import names
from .._cluster.members import TaskSlot, TaskState
from .._cluster.request import Display, Outcome, TaskRequest
from .._cluster.results import AsyncResult
from .._spec.names import NOTEBOOK
from .._stacks.analyze import subjects_of
from .._util import events, logfilter
from .curves import Picture, live_curves
from .live import LiveHtml, Repainter, has_widgets, show
from .markup import Bundle, standalone, state_label, task_label
from .panes import Pane, Writer, grid, height_for, pane_html, prefixed
from .stacks import StackPanel, hint_html

_LONGEST_VALUE = 20_000


class OutputView(abc.ABC):
    """A finished view is a new output, not an update of the live one: nbval ignores updates."""

    def __init__(self) -> None:
        self.panes: dict[Writer, Pane] = {}
        self._lock = threading.Lock()
        self._repainter: Repainter | None = None
        self._live: LiveHtml | None = None
        self._printed: dict[Pane, int] = {}
        self._stack_panel: StackPanel | None = None

    @abc.abstractmethod
    def _read(self) -> None: ...

    @abc.abstractmethod
    def _html(self, live: bool) -> str: ...

    def _closing_lines(self) -> list[str]:
        return []

    def go_live(self, fallback: Bundle | None = None) -> None:
        if has_widgets():
            self._read()
            self._live = LiveHtml(self._live_html(), self._stack_panel.button_pressed if self._stack_panel else None)
            self._live.show(fallback)
            if self._stack_panel:
                self._stack_panel.watch_for_waits()
        self._repainter = Repainter(self._paint, _is_about_a_task)
        self._repainter.start()

    def _live_html(self) -> str:
        return self._html(live=True) + (self._stack_panel.footer_html() if self._stack_panel else "")

    def _repaint(self) -> None:
        if self._repainter:
            self._repainter.request()

    def _paint(self) -> int:
        self._read()
        return self._live.set(self._live_html()) if self._live else self._print_new_lines(final=False)

    def _print_new_lines(self, final: bool) -> int:
        lines: list[str] = []
        for pane in self.panes.values():
            terminal = pane.terminal
            ready = terminal.lines if final else terminal.finished_lines
            already = self._printed.get(pane, 0) - terminal.scrolled
            new = [line.text() for line in ready[max(0, already) :]]
            lines += prefixed(pane.slot.name, [pane.omission or "", *new] if already < 0 else new)
            self._printed[pane] = terminal.scrolled + max(already, len(ready))
        text = "".join(f"{line}\n" for line in lines + (self._closing_lines() if final else []))
        print(text, end="", flush=True)
        return len(text)

    def _bundle(self) -> Bundle:
        lines = [line for m, pane in self.panes.items() for line in prefixed(m.name, pane.text_lines())]
        body = self._html(live=False)
        text = "\n".join(lines + self._closing_lines())
        return {"text/html": standalone(body, "panes"), "text/plain": text} if body else {}

    def finish(self, in_place: bool = False) -> None:
        if self._repainter:
            self._repainter.stop()
        if self._stack_panel:
            self._stack_panel.stop()
        self._read()
        if not has_widgets():
            self._print_new_lines(final=True)
            return
        bundle = self._bundle()
        if self._live:
            self._live.close(bundle if in_place else None)
        if bundle and not in_place:
            show(bundle)


def _is_about_a_task(event: events.Event) -> bool:
    return isinstance(event, events.OutputWritten | events.TaskChanged)


def quiet_summary(tasks_by_state: Mapping[str, str]) -> str:
    """A line, in place of panes, for tasks that have nothing to show."""
    return "".join(
        f'<div class="tfnb-quiet">{escape(tasks)} {state_label(state)}</div>' for state, tasks in tasks_by_state.items()
    )


class RunView(OutputView):
    """The panes of a task cell."""

    def __init__(self, run: AsyncResult) -> None:
        super().__init__()
        self._run = run
        self._calls = {call.slot: call for call in run.calls}
        height = height_for(len(self._calls))
        self.panes = {slot: Pane(slot, call.output_start, height) for slot, call in self._calls.items()}
        self._in_background = False
        self._stack_panel: StackPanel = StackPanel(lambda: subjects_of(run.calls), self._repaint)
        self._curves = live_curves(run.curves, lambda html: self._live.set_picture(html) if self._live else None)

    def go_live(self, fallback: Bundle | None = None) -> None:
        super().go_live(fallback)
        if self._live:
            self._curves.start()

    def finish(self, in_place: bool = False) -> None:
        self._curves.stop()
        super().finish(in_place)

    def follow_in_background(self) -> None:
        """Stays live after its cell has ended, and settles in place."""
        self._in_background = True
        self.go_live({"text/plain": f"Running in the background on {names(self._calls.values())}."})

    def _paint(self) -> int:
        if self._in_background and self._run.done:
            self.finish(in_place=True)
            return 0
        return super()._paint()

    def _read(self) -> None:
        for slot, call in self._calls.items():
            self.panes[slot].read_to(call.output_end)

    def _html(self, live: bool) -> str:
        unattended = live or self._in_background  # else the cell's exception and its own outputs follow
        panes: list[str] = []
        silent: dict[str, list[TaskRequest]] = {}
        for slot, call in self._calls.items():
            footer = _value_html(call) + (_preview(call.displays) if unattended else "")
            footer += self._hint(call) if live and not call.outcome else ""
            if live or footer or not self.panes[slot].is_empty:
                panes.append(self.panes[slot].html(state_label(_state(call)), footer))
            else:
                silent.setdefault(_state(call), []).append(call)
        summary = quiet_summary({state: names(calls) for state, calls in silent.items()})
        problems = self._problems() if unattended else ""
        return grid(panes) + summary + (f'<pre class="tfnb-problem">{escape(problems)}</pre>' if problems else "")

    def _hint(self, call: TaskRequest) -> str:
        if self._run.stdin.is_waiting(call):
            where = "Waits for you in the input box." if call.attended else "At a breakpoint. Enter it with %tfwait."
            return hint_html(where)
        return self._stack_panel.hint_html(call.slot.name)

    def _bundle(self) -> Bundle:
        bundle = super()._bundle()
        if self._in_background and self._run.curves.version:
            bundle["text/html"] += Picture(self._run.curves).html()
        return bundle

    def _problems(self) -> str:
        return self._run.report() if self._run.has_failed else ""

    def _closing_lines(self) -> list[str]:
        lines = [
            line
            for slot, call in self._calls.items()
            if call.value_text is not None
            for line in prefixed(slot.name, f"Out: {_value(call)}".splitlines())
        ]
        if self._in_background:
            lines += self._problems().splitlines()
        if not lines and all(pane.is_empty for pane in self.panes.values()):
            states = dict.fromkeys(map(_state, self._calls.values()))
            return [f"{names(c for c in self._calls.values() if _state(c) == s)} {s}" for s in states]
        return lines

    def show_displays(self) -> None:
        """Each becomes an output of the cell, for the front end to draw as it would any other."""
        for slot, call in self._calls.items():
            if displays := call.displays:
                show({"text/html": standalone(task_label(slot.name)), "text/plain": f"[{slot.name}]"})
            for item in displays:
                show(item.data, item.metadata)
        if self._run.curves.version:
            Picture(self._run.curves).show()


def _state(call: TaskRequest) -> str:
    if call.outcome:
        return "dead" if call.outcome is Outcome.LOST and call.instance.exit_reason else call.outcome
    return TaskState.PAUSED if call.instance.paused else "running"


def _value(call: TaskRequest) -> str:
    text = call.value_text or ""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters in all)"


def _value_html(call: TaskRequest) -> str:
    if call.value_text is None:
        return ""
    return f'<div class="tfnb-value"><span class="tfnb-note">Out:</span> <pre>{escape(_value(call))}</pre></div>'


def _preview(displays: Sequence[Display]) -> str:
    if not displays:
        return ""
    if picture := displays[-1].data.get("image/png"):
        return f'<img alt="The latest figure" src="data:image/png;base64,{escape(picture)}">'
    return '<div class="tfnb-note">Its rich output is shown once the notebook has waited for it.</div>'


class AmbientView(OutputView):
    """What tasks print during any other cell: ``tf.print`` in an op that they run for the notebook, say."""

    def __init__(self, slots: Callable[[], Sequence[TaskSlot]]) -> None:
        super().__init__()
        self._slots = slots
        self._starts = {slot: slot.log.size() for slot in slots()}
        self._finished = False

    def notice_output(self) -> None:
        """Goes live with the first line that is worth showing."""
        with self._lock:
            if not self._repainter and not self._finished:
                self._read()
                if self._html(live=True):
                    self.go_live()

    def finish(self, in_place: bool = False) -> None:
        with self._lock:
            self._finished = True
        super().finish(in_place)

    def _read(self) -> None:
        slots = self._slots()
        for slot in slots:
            size = slot.log.size()
            if (claimed := slot.claimed_until) is None:
                continue
            start = max(claimed, self._starts.get(slot, 0))
            if size > start:
                pane = self.panes.setdefault(slot, Pane(slot, start, height_for(len(slots))))
                pane.position = max(pane.position, start)
                pane.read_to(size)
        positions: dict[Writer, int] = {slot: slot.position for slot in slots}
        self.panes = dict(sorted(self.panes.items(), key=lambda item: positions.get(item[0], -1)))

    def _html(self, live: bool) -> str:
        return grid([pane.html() for pane in self.panes.values() if not pane.is_empty])


def logs_bundle(slots: Sequence[TaskSlot], with_notebook: bool) -> Bundle:
    """The end of each task's whole output, start-up noise included."""
    panes = [Pane(slot, 0, height_for(len(slots)), hide_noise=False) for slot in slots]
    for pane in panes:
        pane.read_to(None)
    html = [pane.html(state_label(slot.state)) for slot, pane in zip(slots, panes, strict=True)]
    lines = [line for pane in panes for line in prefixed(pane.slot.name, pane.text_lines())]
    if with_notebook:
        text = logfilter.diverted_text()
        html.append(pane_html(NOTEBOOK, "", escape(text)))
        lines += prefixed(NOTEBOOK, text.splitlines())
    return {"text/html": standalone(grid(html), "panes"), "text/plain": "\n".join(lines)}
