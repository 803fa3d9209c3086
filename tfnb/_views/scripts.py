"""The panes of ``%tfrun``."""

import contextlib
from collections.abc import Iterator
from html import escape

from .._scripts.run import ScriptRun, shown_with
from .cell_outputs import has_widgets
from .console import overdue_notice, printed
from .markup import state_label
from .output import OutputView, quiet_lines, quiet_summary
from .panes import Pane, grid, height_for
from .stacks import StackPanel, hint_html


class _ScriptView(OutputView):
    """The panes of a script's run."""

    def __init__(self, run: ScriptRun) -> None:
        super().__init__()
        self._run = run
        kept = "Its start and end are" if run.slots[0].log.limit else "All of it is"
        note = f" {kept} in the --logs folder." if run.script.logs else " To keep all output, use --logs DIR."
        self.panes = {slot: Pane(slot, 0, height_for(len(run.slots)), full_log_note=note) for slot in run.slots}
        self._stack_panel: StackPanel = StackPanel(run.stack_targets, self._repainter.request, run.slots)

    def _read(self) -> None:
        for pane in self.panes.values():
            pane.read_to(None)

    def _silent(self) -> dict[str, str]:
        """The state of each task that has printed nothing."""
        return {slot.name: self._run.state(slot) for slot, pane in self.panes.items() if pane.is_empty}

    def _html(self, live: bool) -> str:
        panes = []
        for slot, pane in self.panes.items():
            state = self._run.state(slot)
            hint = self._stack_panel.hints.get(slot.name) if live and state == "running" else None
            if live or not pane.is_empty:
                panes.append(pane.html(state_label(state), hint_html(hint)))
        if notice := overdue_notice(self._run):
            notice = f'<div class="tfnb-note">{escape(notice)}</div>'
        return grid(panes) + ("" if live else quiet_summary(self._silent())) + notice

    def _closing_lines(self) -> list[str]:
        return [*quiet_lines(self._silent()), *filter(None, [overdue_notice(self._run)])]


def following_scripts() -> contextlib.AbstractContextManager[None]:
    """Shows the output of the scripts that the block runs."""
    return shown_with(_panes if has_widgets() else printed)


@contextlib.contextmanager
def _panes(run: ScriptRun) -> Iterator[None]:
    view = _ScriptView(run)
    try:
        view.go_live()
        yield
    finally:
        view.finish()
