"""The views of code that was sent to tasks: ``%%tftask``, ``%tfwait`` and ``%tfcluster interrupt``."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from html import escape

from .._cluster.cluster import Cluster, Task
from .._cluster.failure_text import names, stopping_tasks
from .._cluster.request import Display, Outcome, TaskRequest
from .._cluster.results import AsyncResult
from .._launch.tasks import TaskState
from . import cell_outputs
from .displays import LiveDisplays, show_displays
from .markup import preformatted, problem_html, state_label
from .output import OutputView, quiet_lines, quiet_summary
from .panes import Pane, grid, height_for, pause_note, prefixed
from .stacks import StackPanel, hint_html

_LONGEST_VALUE = 20_000
_QUICK = 0.05  # a cell that ends sooner than this needs no widget, and does not flicker

# The background cells that only others of their kind, and waits, have followed; and the latest of all those cells.
_right_above: weakref.WeakSet[AsyncResult] = weakref.WeakSet()
_latest_cell = -1


@contextlib.contextmanager
def following(result: AsyncResult) -> Iterator[None]:
    """Shows a foreground cell's panes while the block waits for it."""
    view = _CellView(result)
    try:
        with result._in_foreground():
            if not (result._settled.wait(_QUICK) and result.done):
                view.go_live()
        yield
    finally:
        view.finish()
        view.show_displays()


@contextlib.contextmanager
def following_all(results: Sequence[AsyncResult]) -> Iterator[None]:
    """Shows background cells' panes while the block waits for them, unless they stand right above."""
    _note_background_cell()
    views = {result: (_WaitView if result in _right_above else _CellView)(result) for result in results}
    try:
        for view in views.values():
            view.go_live()
        yield
    finally:
        for result, view in views.items():
            view.finish()
            if result.done:
                view.show_displays()


def follow_in_background(result: AsyncResult) -> None:
    """Shows a background cell's panes. They stay live after its magic has returned, and settle in place."""
    _note_background_cell()
    _right_above.add(result)
    _CellView(result, in_background=True).go_live()


def _note_background_cell() -> None:
    global _latest_cell
    if cell_outputs.cells_ended > _latest_cell + 1:
        _right_above.clear()
    _latest_cell = cell_outputs.cells_ended


@contextlib.contextmanager
def reporting_interrupt(cluster: Cluster, tasks: Sequence[Task]) -> Iterator[None]:
    """Prints what became of the code that the tasks were running when the block interrupted them."""
    requests = cluster._executor.running_on([task._slot for task in tasks])
    yield
    lines = [f"Interrupted {names(requests)}.", *stopping_tasks(requests)]
    print("\n".join(lines) if requests else "No such task is running code.")


class _CellView(OutputView):
    """The panes of a task cell."""

    def __init__(self, result: AsyncResult, in_background: bool = False) -> None:
        super().__init__(result._metrics, in_background)
        self._result = result
        self._requests = {request.slot: request for request in result._requests}
        height = height_for(len(self._requests))
        self.panes = {slot: Pane(slot, request.output_start, height) for slot, request in self._requests.items()}
        self._is_attended = not in_background  # the cell's exception and its own outputs follow
        self._stack_panel: StackPanel = StackPanel(result._stack_targets, self._repainter.request, self._requests)
        # A background cell has ended for the front end, which takes no new output for it.
        self._displays = None if in_background else LiveDisplays()

    def _background_text(self) -> str:
        return f"Running in the background on {names(self._result._requests)}."

    def _paint(self) -> int:
        if self._in_background and self._result.done:
            self.finish()
            return 0
        displays = {slot.name: request.displays for slot, request in self._requests.items()}
        return super()._paint() + (self._displays.set(displays) if self._displays and self._live else 0)

    def finish(self) -> None:
        super().finish()
        if self._displays:
            self._displays.remove()

    def _read(self) -> None:
        for slot, request in self._requests.items():
            self.panes[slot].read_to(request.output_end)

    def _html(self, live: bool) -> str:
        panes: list[str] = []
        silent: dict[str, str] = {}
        for slot, request in self._requests.items():
            footer = _value_html(request) + (_preview(request.displays, live) if self._in_background else "")
            footer += self._hint(request) if live and not request.outcome else ""
            if live or footer or not self.panes[slot].is_empty:
                panes.append(self.panes[slot].html(_status(request, live), footer))
            else:
                silent[slot.name] = _state(request)
        problems = self._problems() if live or not self._is_attended else ""
        return grid(panes) + quiet_summary(silent) + problem_html(problems)

    def _hint(self, request: TaskRequest) -> str:
        if self._result._stdin.is_waiting(request):
            where = "Waits for you in the input box." if request.attended else "At a breakpoint. Enter it with %tfwait."
            return hint_html(where)
        return hint_html(self._stack_panel.hints.get(request.slot.name))

    def _problems(self) -> str:
        return "\n".join(self._result._report()).rstrip() if self._result._has_failed else ""

    def _closing_lines(self) -> list[str]:
        values = {slot.name: _value(r) for slot, r in self._requests.items() if r.value_text is not None}
        lines = [line for name, value in values.items() for line in prefixed(name, f"Out: {value}".splitlines())]
        if not self._is_attended:
            lines += self._problems().splitlines()
        if not lines and all(pane.is_empty for pane in self.panes.values()):
            return quiet_lines({slot.name: _state(request) for slot, request in self._requests.items()})
        return lines

    def show_displays(self) -> None:
        """Shows the tasks' rich output and curves, for good."""
        for slot, request in self._requests.items():
            show_displays(slot.name, request.displays)
        cell_outputs.show(*self._saved_curves())

    def _show_finished_again(self) -> None:
        self._is_attended = self._in_background = False
        cell_outputs.show(*self._saved_panes())
        self.show_displays()


class _WaitView(_CellView):
    """A wait for the background cell right above: no panes or curves, except as text, whose readers get no updates."""

    def __init__(self, result: AsyncResult) -> None:
        super().__init__(result)
        self._metrics = None

    def _note_as_last(self) -> None:
        pass

    def _html(self, live: bool) -> str:
        states = quiet_summary({slot.name: _state(request) for slot, request in self._requests.items()})
        return f'{states}<div class="tfnb-note">The output is under the cell above.</div>'


def _status(request: TaskRequest, live: bool) -> str:
    return state_label(_state(request)) + (pause_note(request.instance) if live and not request.outcome else "")


def _state(request: TaskRequest) -> str:
    if request.outcome:
        return "dead" if request.outcome is Outcome.LOST and request.instance.exit_reason else request.outcome
    return TaskState.PAUSED if request.instance.paused else "running"


def _value(request: TaskRequest) -> str:
    text = request.value_text or ""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters in all)"


def _value_html(request: TaskRequest) -> str:
    if request.value_text is None:
        return ""
    return f'<div class="tfnb-value"><span class="tfnb-note">Out:</span> {preformatted(escape(_value(request)))}</div>'


def _preview(displays: Sequence[Display], live: bool) -> str:
    if not displays:
        return ""
    picture = displays[-1].data.get("image/png")
    image = f'<img alt="The latest figure" src="data:image/png;base64,{escape(picture)}">' if picture else ""
    note = '<div class="tfnb-note">Its rich output is shown once the notebook has waited for it.</div>'
    return image if image and live else image + note
