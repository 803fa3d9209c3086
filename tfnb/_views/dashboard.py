"""The dashboard: one row a task."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from .._cluster.members import Life, TaskSlot, TaskState
from .._cluster.metrics import MetricStore
from .._cluster.plan import Plan
from .._errors import Error
from .._launch.process import Usage
from .._spec.names import abbreviate
from .._stacks.analyze import subject_of
from .._util import events, threads
from .._util.text import plural
from .curves import live_curves
from .history import History
from .live import LiveHtml, Repainter, has_widgets, show, show_static_fallback
from .markup import Bundle, standalone, state_label, task_label
from .panes import Pane
from .stacks import StackPanel
from .variables import summary_by_task

_BUTTONS = {
    TaskState.IDLE: ("pause", "kill", "restart"),
    TaskState.BUSY: ("interrupt", "pause", "kill", "restart"),
    TaskState.PAUSED: ("resume", "kill", "restart"),
    TaskState.DEAD: ("restart",),
}
_LATEST_LINES = 3  # enough to look past blank lines


class Dashboard:
    """One a cluster, however often it is shown. `act(action, task)` carries out a button's command."""

    def __init__(self, plan: Plan, curves: MetricStore, act: Callable[[str, str], None]) -> None:
        self.plan = plan
        self._slots = list(plan.slots.values())
        self._act = act
        self._latest: dict[TaskSlot, tuple[Life, Pane]] = {}
        self._complaint = ""
        self._live: LiveHtml | None = None
        self._histories = {slot: History(slot.name) for slot in self._slots}
        self._repainter = Repainter(self._paint, self._hear)
        self._curves = live_curves(curves, lambda html: self._live.set_picture(html) if self._live else None)
        self._stack_panel = StackPanel(lambda: [*map(subject_of, self._slots)], self._repainter.request)

    def show(self) -> None:
        if not has_widgets():
            show(self._snapshot())
            return
        if not self._live:
            self._live = LiveHtml(self._html(), self._button_pressed)
            self._repainter.start()
            self._curves.start()
        self._live.show(self._snapshot())
        show_static_fallback(
            f"<i>The cluster {self.plan.shape} was shown here while its kernel ran. Run the cell again.</i>"
        )

    def _hear(self, event: events.Event) -> bool:
        if isinstance(event, events.UsageSampled):
            for slot, history in self._histories.items():
                history.add(_usage(slot))
        return not isinstance(event, events.PointsLogged)

    def _paint(self) -> int:
        assert self._live
        stopped = all(slot.stopped for slot in self._slots)
        sent = self._live.set(self._html())
        if stopped:
            self._repainter.stop()
            self._curves.stop()
            self._live.ignore_buttons()
        return sent

    def _button_pressed(self, message: dict[str, Any]) -> None:
        self._stack_panel.button_pressed(message)
        action, slot = message.get("action"), self.plan.slots.get(str(message.get("task")))
        if slot and action in _BUTTONS.get(slot.state, ()):
            threads.spawn("button", self._carry_out, action, slot.name)

    def _carry_out(self, action: str, task: str) -> None:
        self._complaint = ""
        try:
            self._act(action, task)
        except Error as error:
            self._complaint = str(error)
        self._repainter.request()

    def _title(self) -> str:
        states: dict[str, list[str]] = {}
        for slot in self._slots:
            states.setdefault(slot.state, []).append(slot.name)
        if len(states) == 1:
            return f"{plural(len(self._slots), 'task')}, {next(iter(states))}"
        parts = [f"{state}: {abbreviate(names)}" for state, names in states.items() if state != TaskState.IDLE]
        return " · ".join([plural(len(self._slots), "task"), *parts])

    def _html(self) -> str:
        headings = ("Task", "State", "Address", "Devices", "CPU", "Memory", "Variables", "Latest output", "")
        held = summary_by_task()
        rows = [
            [
                *self._identity(slot),
                *self._histories[slot].cells(_usage(slot)),
                f"<td>{held.get(slot.name, '')}</td>",
                self._news(slot),
                _buttons(slot, self.plan),
            ]
            for slot in self._slots
        ]
        complaint = f'<pre class="tfnb-problem">{escape(self._complaint)}</pre>' if self._complaint else ""
        tools = "" if self._slots[0].stopped or self.plan.is_foreign else self._stack_panel.buttons_html()
        table = self._table(headings, rows, tools)
        return f'<div class="tfnb-live">{table}</div>{complaint}{self._stack_panel.stacks_html()}'

    def _snapshot(self) -> Bundle:
        """For readers with no widgets. It leaves out what differs from one run to the next."""
        troubles = [slot.trouble or "" for slot in self._slots]
        rows = [[*self._identity(m), _trouble(text)] for m, text in zip(self._slots, troubles, strict=True)]
        width = max(len(slot.name) for slot in self._slots)
        lines = [
            f"{m.name:{width}}  {m.state:8}  {self._whereabouts(m)}  {_devices(m)}  {text}".rstrip()
            for m, text in zip(self._slots, troubles, strict=True)
        ]
        return {
            "text/html": standalone(self._table(("Task", "State", "Address", "Devices", ""), rows), "dashboard"),
            "text/plain": "\n".join([f"Cluster {self.plan.shape}: {self._title()}", *lines]),
        }

    def _table(self, headings: Sequence[str], rows: Sequence[Sequence[str]], tools: str = "") -> str:
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(
            f'<tr data-task="{slot.name}">{"".join(row)}</tr>' for slot, row in zip(self._slots, rows, strict=True)
        )
        return (
            f'<div class="tfnb-dashboard"><div class="tfnb-title"><b>Cluster</b> {self.plan.shape} '
            f'<span class="tfnb-note">{escape(self._title())}</span>{tools}</div><div class="tfnb-rows">'
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div></div>"
        )

    def _news(self, slot: TaskSlot) -> str:
        latest = self._latest_line(slot)
        if slot.state in (TaskState.DEAD, TaskState.BUSY) and (trouble := slot.trouble):
            return _trouble(trouble, latest)
        return f'<td class="tfnb-latest"><div>{latest}</div></td>'

    def _latest_line(self, slot: TaskSlot) -> str:
        instance = slot.instance
        if not instance.ready:
            return ""
        if slot not in self._latest or self._latest[slot][0] is not instance:
            self._latest[slot] = instance, Pane(slot, instance.output_start, _LATEST_LINES)
        pane = self._latest[slot][1]
        pane.read_to(None)
        return next((line.html() for line in reversed(pane.terminal.lines) if line.text()), "")

    def _identity(self, slot: TaskSlot) -> list[str]:
        cells = (
            task_label(slot.name),
            state_label(slot.state),
            escape(self._whereabouts(slot)),
            escape(_devices(slot)),
        )
        return [f"<td>{cell}</td>" for cell in cells]

    def _whereabouts(self, slot: TaskSlot) -> str:
        address = slot.port.address
        return address if self.plan.site.is_local else f"{address} ({self.plan.host_of(slot.name)})"


def _devices(slot: TaskSlot) -> str:
    return abbreviate(slot.devices)


def _usage(slot: TaskSlot) -> Usage | None:
    return None if slot.instance.gone else slot.usage


def _trouble(text: str, last_output: str = "") -> str:
    words = f"<div>{last_output}</div>" if last_output else ""
    return f'<td class="tfnb-latest">{words}<span class="tfnb-trouble">{escape(text)}</span></td>'


def _buttons(slot: TaskSlot, plan: Plan) -> str:
    buttons = (
        f'<button type="button" data-action="{action}" title="%tfcluster {action} {slot.name}" '
        f'aria-label="{action} {slot.name}">{action.title()}</button>'
        for action in _BUTTONS.get(slot.state, ())
        if not plan.is_foreign
    )
    return f'<td class="tfnb-buttons">{"".join(buttons)}</td>'


def config_text(plan: Plan, tasks: Sequence[str]) -> str:
    lines = ["Servers, as tfnb.current().spec has them:"]
    lines += [f"  {name}  {slot.port.address}" for name, slot in plan.slots.items()]
    for name in tasks:
        lines += ["", f"TF_CONFIG in cells on {name}:", f"  {json.dumps(plan.tf_config(name))}"]
    why = (
        "TF_CONFIG names a second set of ports and no ps, because MultiWorkerMirroredStrategy runs a server\n"
        "of its own on each worker."
    )
    return "\n".join([*lines, "", why] if tasks else lines)
