"""The dashboard: one row a task."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from .. import events, threads
from ..cluster.curves import Curves
from ..cluster.members import Life, Member, TaskState
from ..cluster.plan import Plan
from ..cluster.whereabouts import subject_of
from ..errors import Error, plural
from ..launch.interface import Usage
from ..spec.names import abbreviate
from .curves import live_curves
from .history import History
from .live import LiveHtml, Repainter, has_widgets, show, show_understudy
from .markup import Bundle, standalone, state_label, task_label
from .panes import Pane
from .stacks import Lookout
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

    def __init__(self, plan: Plan, curves: Curves, act: Callable[[str, str], None]) -> None:
        self.plan = plan
        self._members = list(plan.members.values())
        self._act = act
        self._latest: dict[Member, tuple[Life, Pane]] = {}
        self._complaint = ""
        self._live: LiveHtml | None = None
        self._histories = {member: History(member.name) for member in self._members}
        self._repainter = Repainter(self._paint, self._hear)
        self._curves = live_curves(curves, lambda html: self._live.set_picture(html) if self._live else None)
        self._lookout = Lookout(lambda: [*map(subject_of, self._members)], self._repainter.request)

    def show(self) -> None:
        if not has_widgets():
            show(self._snapshot())
            return
        if not self._live:
            self._live = LiveHtml(self._html(), self._button_pressed)
            self._repainter.start()
            self._curves.start()
        self._live.show(self._snapshot())
        show_understudy(
            f"<i>The cluster {self.plan.shape} was shown here while its kernel ran. Run the cell again.</i>"
        )

    def _hear(self, event: events.Event) -> bool:
        if isinstance(event, events.UsageSampled):
            for member, history in self._histories.items():
                history.add(_usage(member))
        return not isinstance(event, events.PointsLogged)

    def _paint(self) -> int:
        assert self._live
        stopped = all(member.stopped for member in self._members)
        sent = self._live.set(self._html())
        if stopped:
            self._repainter.stop()
            self._curves.stop()
            self._live.ignore_buttons()
        return sent

    def _button_pressed(self, message: dict[str, Any]) -> None:
        self._lookout.button_pressed(message)
        action, member = message.get("action"), self.plan.members.get(str(message.get("task")))
        if member and action in _BUTTONS.get(member.state, ()):
            threads.spawn("button", self._carry_out, action, member.name)

    def _carry_out(self, action: str, task: str) -> None:
        self._complaint = ""
        try:
            self._act(action, task)
        except Error as error:
            self._complaint = str(error)
        self._repainter.request()

    def _title(self) -> str:
        states: dict[str, list[str]] = {}
        for member in self._members:
            states.setdefault(member.state, []).append(member.name)
        if len(states) == 1:
            return f"{plural(len(self._members), 'task')}, {next(iter(states))}"
        parts = [f"{state}: {abbreviate(names)}" for state, names in states.items() if state != TaskState.IDLE]
        return " · ".join([plural(len(self._members), "task"), *parts])

    def _html(self) -> str:
        headings = ("Task", "State", "Address", "Devices", "CPU", "Memory", "Variables", "Latest output", "")
        held = summary_by_task()
        rows = [
            [
                *self._identity(member),
                *self._histories[member].cells(_usage(member)),
                f"<td>{held.get(member.name, '')}</td>",
                self._news(member),
                _buttons(member, self.plan),
            ]
            for member in self._members
        ]
        complaint = f'<pre class="tfnb-problem">{escape(self._complaint)}</pre>' if self._complaint else ""
        tools = "" if self._members[0].stopped or self.plan.is_foreign else self._lookout.buttons_html()
        table = self._table(headings, rows, tools)
        return f'<div class="tfnb-live">{table}</div>{complaint}{self._lookout.stacks_html()}'

    def _snapshot(self) -> Bundle:
        """For readers with no widgets. It leaves out what differs from one run to the next."""
        troubles = [member.trouble or "" for member in self._members]
        rows = [[*self._identity(m), _trouble(text)] for m, text in zip(self._members, troubles, strict=True)]
        width = max(len(member.name) for member in self._members)
        lines = [
            f"{m.name:{width}}  {m.state:8}  {self._whereabouts(m)}  {_devices(m)}  {text}".rstrip()
            for m, text in zip(self._members, troubles, strict=True)
        ]
        return {
            "text/html": standalone(self._table(("Task", "State", "Address", "Devices", ""), rows), "dashboard"),
            "text/plain": "\n".join([f"Cluster {self.plan.shape}: {self._title()}", *lines]),
        }

    def _table(self, headings: Sequence[str], rows: Sequence[Sequence[str]], tools: str = "") -> str:
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(
            f'<tr data-task="{member.name}">{"".join(row)}</tr>'
            for member, row in zip(self._members, rows, strict=True)
        )
        return (
            f'<div class="tfnb-dashboard"><div class="tfnb-title"><b>Cluster</b> {self.plan.shape} '
            f'<span class="tfnb-note">{escape(self._title())}</span>{tools}</div><div class="tfnb-rows">'
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div></div>"
        )

    def _news(self, member: Member) -> str:
        latest = self._latest_line(member)
        if member.state in (TaskState.DEAD, TaskState.BUSY) and (trouble := member.trouble):
            return _trouble(trouble, latest)
        return f'<td class="tfnb-latest"><div>{latest}</div></td>'

    def _latest_line(self, member: Member) -> str:
        life = member.life
        if not life.ready:
            return ""
        if member not in self._latest or self._latest[member][0] is not life:
            self._latest[member] = life, Pane(member, life.output_start, _LATEST_LINES)
        pane = self._latest[member][1]
        pane.read_to(None)
        return next((line.html() for line in reversed(pane.terminal.lines) if line.text()), "")

    def _identity(self, member: Member) -> list[str]:
        cells = (
            task_label(member.name),
            state_label(member.state),
            escape(self._whereabouts(member)),
            escape(_devices(member)),
        )
        return [f"<td>{cell}</td>" for cell in cells]

    def _whereabouts(self, member: Member) -> str:
        address = member.port.address
        return address if self.plan.site.is_local else f"{address} ({self.plan.host_of(member.name)})"


def _devices(member: Member) -> str:
    return abbreviate(member.devices)


def _usage(member: Member) -> Usage | None:
    return None if member.life.gone else member.usage


def _trouble(text: str, last_output: str = "") -> str:
    words = f"<div>{last_output}</div>" if last_output else ""
    return f'<td class="tfnb-latest">{words}<span class="tfnb-trouble">{escape(text)}</span></td>'


def _buttons(member: Member, plan: Plan) -> str:
    buttons = (
        f'<button type="button" data-action="{action}" title="%tfcluster {action} {member.name}" '
        f'aria-label="{action} {member.name}">{action.title()}</button>'
        for action in _BUTTONS.get(member.state, ())
        if not plan.is_foreign
    )
    return f'<td class="tfnb-buttons">{"".join(buttons)}</td>'


def config_text(plan: Plan, tasks: Sequence[str]) -> str:
    lines = ["Servers, as tfnb.current().spec has them:"]
    lines += [f"  {name}  {member.port.address}" for name, member in plan.members.items()]
    for name in tasks:
        lines += ["", f"TF_CONFIG in cells on {name}:", f"  {json.dumps(plan.tf_config(name))}"]
    why = (
        "TF_CONFIG names a second set of ports and no ps, because MultiWorkerMirroredStrategy runs a server\n"
        "of its own on each worker."
    )
    return "\n".join([*lines, "", why] if tasks else lines)
