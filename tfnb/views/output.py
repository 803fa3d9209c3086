"""Task output under a cell: live while it runs, and plain HTML and text afterwards."""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable, Mapping, Sequence
from html import escape

from .. import events, noise
from ..cluster.calls import Call, Display, Outcome
from ..cluster.members import Member, TaskState
from ..cluster.reports import names
from ..cluster.runs import Run
from ..cluster.whereabouts import subjects_of
from ..spec.names import NOTEBOOK
from .curves import Picture, live_curves
from .live import LiveHtml, Repainter, has_widgets, show
from .markup import Bundle, standalone, state_label, task_label
from .panes import Pane, Writer, grid, height_for, pane_html, prefixed
from .stacks import Lookout, hint_html

_LONGEST_VALUE = 20_000


class OutputView(abc.ABC):
    """A finished view is a new output, not an update of the live one: nbval ignores updates."""

    def __init__(self) -> None:
        self.panes: dict[Writer, Pane] = {}
        self._lock = threading.Lock()
        self._repainter: Repainter | None = None
        self._live: LiveHtml | None = None
        self._printed: dict[Pane, int] = {}
        self._lookout: Lookout | None = None

    @abc.abstractmethod
    def _read(self) -> None: ...

    @abc.abstractmethod
    def _html(self, live: bool) -> str: ...

    def _closing_lines(self) -> list[str]:
        return []

    def go_live(self, fallback: Bundle | None = None) -> None:
        if has_widgets():
            self._read()
            self._live = LiveHtml(self._live_html(), self._lookout.button_pressed if self._lookout else None)
            self._live.show(fallback)
            if self._lookout:
                self._lookout.watch_for_waits()
        self._repainter = Repainter(self._paint, _is_about_a_task)
        self._repainter.start()

    def _live_html(self) -> str:
        return self._html(live=True) + (self._lookout.footer_html() if self._lookout else "")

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
            lines += prefixed(pane.member.name, [pane.omission or "", *new] if already < 0 else new)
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
        if self._lookout:
            self._lookout.stop()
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

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._calls = {call.member: call for call in run.calls}
        height = height_for(len(self._calls))
        self.panes = {member: Pane(member, call.output_start, height) for member, call in self._calls.items()}
        self._in_background = False
        self._lookout: Lookout = Lookout(lambda: subjects_of(run.calls), self._repaint)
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
        for member, call in self._calls.items():
            self.panes[member].read_to(call.output_end)

    def _html(self, live: bool) -> str:
        unattended = live or self._in_background  # else the cell's exception and its own outputs follow
        panes: list[str] = []
        silent: dict[str, list[Call]] = {}
        for member, call in self._calls.items():
            footer = _value_html(call) + (_preview(call.displays) if unattended else "")
            footer += self._hint(call) if live and not call.outcome else ""
            if live or footer or not self.panes[member].is_empty:
                panes.append(self.panes[member].html(state_label(_state(call)), footer))
            else:
                silent.setdefault(_state(call), []).append(call)
        summary = quiet_summary({state: names(calls) for state, calls in silent.items()})
        problems = self._problems() if unattended else ""
        return grid(panes) + summary + (f'<pre class="tfnb-problem">{escape(problems)}</pre>' if problems else "")

    def _hint(self, call: Call) -> str:
        if self._run.desk.is_waiting(call):
            where = "Waits for you in the input box." if call.attended else "At a breakpoint. Enter it with %tfwait."
            return hint_html(where)
        return self._lookout.hint_html(call.member.name)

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
            for member, call in self._calls.items()
            if call.value_text is not None
            for line in prefixed(member.name, f"Out: {_value(call)}".splitlines())
        ]
        if self._in_background:
            lines += self._problems().splitlines()
        if not lines and all(pane.is_empty for pane in self.panes.values()):
            states = dict.fromkeys(map(_state, self._calls.values()))
            return [f"{names(c for c in self._calls.values() if _state(c) == s)} {s}" for s in states]
        return lines

    def show_displays(self) -> None:
        """Each becomes an output of the cell, for the front end to draw as it would any other."""
        for member, call in self._calls.items():
            if displays := call.displays:
                show({"text/html": standalone(task_label(member.name)), "text/plain": f"[{member.name}]"})
            for item in displays:
                show(item.data, item.metadata)
        if self._run.curves.version:
            Picture(self._run.curves).show()


def _state(call: Call) -> str:
    if call.outcome:
        return "dead" if call.outcome is Outcome.LOST and call.life.fate else call.outcome
    return TaskState.PAUSED if call.life.paused else "running"


def _value(call: Call) -> str:
    text = call.value_text or ""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters in all)"


def _value_html(call: Call) -> str:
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

    def __init__(self, members: Callable[[], Sequence[Member]]) -> None:
        super().__init__()
        self._members = members
        self._starts = {member: member.log.size() for member in members()}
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
        members = self._members()
        for member in members:
            size = member.log.size()
            if (claimed := member.claimed_until) is None:
                continue
            start = max(claimed, self._starts.get(member, 0))
            if size > start:
                pane = self.panes.setdefault(member, Pane(member, start, height_for(len(members))))
                pane.position = max(pane.position, start)
                pane.read_to(size)
        positions: dict[Writer, int] = {member: member.position for member in members}
        self.panes = dict(sorted(self.panes.items(), key=lambda item: positions.get(item[0], -1)))

    def _html(self, live: bool) -> str:
        return grid([pane.html() for pane in self.panes.values() if not pane.is_empty])


def logs_bundle(members: Sequence[Member], with_notebook: bool) -> Bundle:
    """The end of each task's whole output, start-up noise included."""
    panes = [Pane(member, 0, height_for(len(members)), hide_chatter=False) for member in members]
    for pane in panes:
        pane.read_to(None)
    html = [pane.html(state_label(member.state)) for member, pane in zip(members, panes, strict=True)]
    lines = [line for pane in panes for line in prefixed(pane.member.name, pane.text_lines())]
    if with_notebook:
        text = noise.diverted_text()
        html.append(pane_html(NOTEBOOK, "", escape(text)))
        lines += prefixed(NOTEBOOK, text.splitlines())
    return {"text/html": standalone(grid(html), "panes"), "text/plain": "\n".join(lines)}
