"""Variables: the table of ``%tfvars``, the line after a device cell, and the dashboard's summary."""

import contextlib
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from .._launch.tasks import TaskSlot
from .._placement.entries import Variable
from .._placement.inventory import SESSION_MASTER, graph_variables, made_since, records, task_order
from .._util import group_by, listing, plural, size_text
from .cell_outputs import Output, show
from .markup import colour_of, more_rows, more_text, state_label, task_label
from .saved import saved_view

_MOST_ROWS = 100  # for each task
_MOST_NAMED = 4
_NOT_LISTED = "Variables of task cells and of TF1 graphs live in worlds of their own, and are not listed."


def summary_by_task(slots: Sequence[TaskSlot]) -> dict[str, str]:
    """Sums up each task's variables: ``{"ps:0": "2 variables, 31 kB"}``. Safe on any thread: it calls no TensorFlow.

    Those that were lost with an earlier cluster's task of the same name are not counted.
    """
    by_task, summary = group_by(records(), lambda record: record.task), {}
    for slot in slots:
        held = [
            it for it in by_task.get(slot.name, ()) if it.home is slot.instance or it.home in slot.earlier_instances
        ]
        summary[slot.name] = _total([it.nbytes for it in held if not it.is_lost], sum(it.is_lost for it in held))
    return summary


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


def _made_view(variables: Sequence[Variable]) -> list[Output]:
    html, text = [], []
    for task, group in _by_task(variables).items():
        names, size = [v.name for v in group], _size([v.nbytes for v in group])
        label = escape(task) if task == SESSION_MASTER else task_label(task)
        first, rest = names[:_MOST_NAMED], names[_MOST_NAMED:]
        more = f" {more_text(f'and {len(rest):,} more', 'and ' + escape(', '.join(rest)))}" if rest else ""
        html.append(f"{escape(', '.join(first))}{more} ({size}) on {label}")
        text.append(f"{listing(names, _MOST_NAMED)} ({size}) on {task}")
    return saved_view(f'<div class="tfnb-note">Made {"; ".join(html)}</div>', f"Made {'; '.join(text)}")


def variables_view(variables: Sequence[Variable]) -> list[Output]:
    if not variables:
        return [Output({"text/plain": f"The notebook has no variables. {_NOT_LISTED}"})]
    biggest = max(variable.nbytes or 1 for variable in variables)
    width = max(len(variable.name) for variable in variables)
    rows, lines = [], []
    for task, group in _by_task(variables).items():
        total = _total([v.nbytes for v in group if not v.lost], sum(v.lost for v in group))
        shown = set(map(id, sorted(group, key=lambda variable: -(variable.nbytes or 0))[:_MOST_ROWS]))
        heading = f'{task_label(task)} <span class="tfnb-note">{total}</span>'
        rows.append(f'<tr class="tfnb-group"><td colspan="5">{heading}</td></tr>')
        lines.append(f"{task}: {total}")
        smaller = []
        for variable in group:
            shape = "unknown shape" if variable.shape is None else str(variable.shape)
            size = _size([variable.nbytes])
            if id(variable) not in shown:
                smaller.append(_row(variable, shape, size, biggest))
                continue
            rows.append(_row(variable, shape, size, biggest))
            lost = "  lost" if variable.lost else ""
            lines.append(f"  {variable.name:{width}}  {shape:14}  {variable.dtype:8}  {size:>7}{lost}")
        if smaller:
            rows.append(more_rows(f"and {len(smaller):,} smaller ones", 5, smaller))
            lines.append(f"  and {len(smaller):,} smaller ones, which tfnb.variables() lists")
    body = f'<div class="tfnb-inventory"><table>{"".join(rows)}</table></div>'
    return saved_view(body, "\n".join(lines), "variables")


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
        show(*_made_view(made))
