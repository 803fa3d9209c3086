"""The panes of ``%tfrun``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from html import escape

from .._scripts.crew import Hand
from .._scripts.run import ScriptRun
from .._spec.names import abbreviate
from .console import overdue_notice, relayed
from .live import has_widgets
from .markup import state_label
from .output import OutputView, quiet_summary
from .panes import Pane, grid, height_for
from .stacks import StackPanel


class _ScriptPane(Pane):
    logs_are_kept = False

    @property
    def whereabouts(self) -> str:
        return " All of it is in the --logs folder." if self.logs_are_kept else " To keep all output, use --logs DIR."


class _ScriptView(OutputView):
    def __init__(self, run: ScriptRun) -> None:
        super().__init__()
        self._run = run
        for hand in run.hands:
            pane = self.panes[hand] = _ScriptPane(hand, 0, height_for(len(run.hands)))
            pane.logs_are_kept = bool(run.script.logs)
        self._stack_panel: StackPanel = StackPanel(run.targets, self._repaint)
        run.on_change = lambda _: self._repaint()

    def _pane_html(self, hand: Hand, live: bool) -> str:
        state = self._run.state(hand)
        hint = self._stack_panel.hint_html(hand.name) if live and state == "running" else ""
        return self.panes[hand].html(state_label(state), hint)

    def _read(self) -> None:
        for pane in self.panes.values():
            pane.read_to(None)

    def _silent(self) -> dict[str, str]:
        """The tasks that have printed nothing, by state."""
        states = {hand.name: self._run.state(hand) for hand in self._run.hands if self.panes[hand].is_empty}
        return {state: abbreviate(name for name in states if states[name] == state) for state in states.values()}

    def _html(self, live: bool) -> str:
        shown = [hand for hand in self._run.hands if live or not self.panes[hand].is_empty]
        html = grid([self._pane_html(hand, live) for hand in shown])
        if notice := overdue_notice(self._run):
            notice = f'<div class="tfnb-note">{escape(notice)}</div>'
        return html + ("" if live else quiet_summary(self._silent())) + notice

    def _closing_lines(self) -> list[str]:
        silent = [f"{names} {state}" for state, names in self._silent().items()]
        return [*silent, *filter(None, [overdue_notice(self._run)])]


@contextlib.contextmanager
def watched(run: ScriptRun) -> Iterator[None]:
    if not has_widgets():
        with relayed(run):
            yield
        return
    view = _ScriptView(run)
    try:
        view.go_live()
        yield
    finally:
        view.finish()
