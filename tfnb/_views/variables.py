"""Variables: the table of ``%tfvars``, the line after a device cell, and the dashboard's summary."""

import contextlib
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from .._placement.entries import Variable
from .._placement.inventory import SESSION_MASTER, graph_variables, made_since, records, task_order
from .._util import group_by, listing, plural, size_text
from .live import show
from .markup import Bundle, colour_of, standalone, state_label, task_label

_MOST_ROWS = 100  # for each task
_NOT_LISTED = "Variables of task cells and of TF1 graphs live in worlds of their own, and are not listed."


def summary_by_task() -> dict[str, str]:
    """Sums up each task's variables: ``{"ps:0": "2 variables, 31 kB"}``. Safe on any thread: it calls no TensorFlow."""
    return {
        task: _total([record.nbytes for record in held if not record.is_lost], sum(record.is_lost for record in held))
        for task, held in group_by(records(), lambda record: record.task).items()
    }


def _total(sizes: Sequence[int | None], lost: int) -> str:
    alive = [plural(len(sizes), "variable"), _size(sizes)] if sizes else []
    return ", ".join([*alive, *([f"{lost:,} lost"] if lost else [])])


def _size(sizes: Sequence[int | None]) -> str:
    known = [nbytes for nbytes in sizes if nbytes is not None]
    if not known:
        return "size unknown"
    return f"{'' if len(known) == len(sizes) else 'over '}{size_text(sum(known))}"


def _by_task(variables: Sequence[Variable]) -> dict[str, list[Variable]]:
    return group_by(sorted(variables, key=lambda variable: task_order(variable.task)), lambda variable: variable.task)


def _made_bundle(variables: Sequence[Variable]) -> Bundle:
    html, text = [], []
    for task, group in _by_task(variables).items():
        names, size = listing([v.name for v in group], most=4), _size([v.nbytes for v in group])
        label = escape(task) if task == SESSION_MASTER else task_label(task)
        html.append(f"{escape(names)} ({size}) on {label}")
        text.append(f"{names} ({size}) on {task}")
    body = f'<div class="tfnb-note">Made {"; ".join(html)}</div>'
    return {"text/html": standalone(body), "text/plain": f"Made {'; '.join(text)}"}


def variables_bundle(variables: Sequence[Variable]) -> Bundle:
    if not variables:
        return {"text/plain": f"The notebook has no variables. {_NOT_LISTED}"}
    biggest = max(variable.nbytes or 1 for variable in variables)
    width = max(len(variable.name) for variable in variables)
    rows, lines = [], []
    for task, group in _by_task(variables).items():
        total = _total([v.nbytes for v in group if not v.lost], sum(v.lost for v in group))
        shown = set(map(id, sorted(group, key=lambda variable: -(variable.nbytes or 0))[:_MOST_ROWS]))
        rows.append(f'<tr><th colspan="5">{task_label(task)} <span class="tfnb-note">{total}</span></th></tr>')
        lines.append(f"{task}: {total}")
        for variable in (variable for variable in group if id(variable) in shown):
            shape = "unknown shape" if variable.shape is None else str(variable.shape)
            size = _size([variable.nbytes])
            rows.append(_row(variable, shape, size, biggest))
            lost = "  lost" if variable.lost else ""
            lines.append(f"  {variable.name:{width}}  {shape:14}  {variable.dtype:8}  {size:>7}{lost}")
        if len(group) > _MOST_ROWS:
            more = f"and {len(group) - _MOST_ROWS:,} smaller ones, which tfnb.variables() lists"
            rows.append(f'<tr><td colspan="5" class="tfnb-note">{more}</td></tr>')
            lines.append(f"  {more}")
    body = f'<div class="tfnb-variables"><table>{"".join(rows)}</table></div>'
    return {"text/html": standalone(body, "variables"), "text/plain": "\n".join(lines)}


def _row(variable: Variable, shape: str, size: str, biggest: int) -> str:
    share = max(1, round(100 * (variable.nbytes or 0) / biggest))
    bar = state_label("lost") if variable.lost else f'<div class="tfnb-bar" style="width:{share}%"></div>'
    cells = (f"<code>{escape(variable.name)}</code>", shape, variable.dtype, size, bar)
    return f'<tr style="--tfnb-task:{colour_of(variable.task)}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


@contextlib.contextmanager
def reporting_new_variables(graph: Any = None) -> Iterator[None]:
    """Shows, after the block, the variables that it made: eager ones, and those of a TF1 graph."""
    __tracebackhide__ = True
    earlier, in_graph = records(), graph_variables(graph) if graph else []
    yield
    made = made_since(earlier) + [v for v in (graph_variables(graph) if graph else ()) if v not in in_graph]
    if made:
        show(_made_bundle(made))
