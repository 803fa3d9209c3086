"""Keeps the notebook's random numbers apart from the tasks', now that both are drawn in one process."""

import itertools
from collections.abc import Sequence

from .namespaces import Namespaces
from .notebook import Report
from .statements import Statement, Step, is_empty, statements_in
from .syntax import DEFINITIONS, Imports, calls_in, last_name
from .values import is_inert

_PLAIN, _ALL = "plain", "all"


def is_seed(statement: Statement, imports: Imports) -> bool:
    return not isinstance(statement.tree.body[0], DEFINITIONS) and bool(_seeds([statement], imports))


def _seeds(statements: Sequence[Statement], imports: Imports) -> set[str]:
    """The kinds of seed that they set. Any function but Python's and NumPy's ``seed`` may set TensorFlow's too."""
    calls = (call for statement in statements for call in calls_in(statement.tree) if imports.dotted(call.func))
    return {_PLAIN if name == "seed" else _ALL for name in map(last_name, calls) if "seed" in name}


def swaps(steps: Sequence[Step], names: Namespaces, imports: Imports, report: Report) -> dict[Step, str]:
    """The lines that change to the other side's generators, by the statement before which they stand."""
    acting = [it for it in statements_in(steps) if not is_empty(it) and not is_inert(it, imports)]
    runs = [list(run) for _, run in itertools.groupby(acting, lambda statement: bool(statement.on))]
    while runs and not runs[-1][0].on:
        runs.pop()  # what the notebook does after the last task cell changes nothing for the tasks
    seeds = [_seeds([*run, *(function for it in run for function in names.called[it])], imports) for run in runs]
    lines: dict[Step, str] = {}
    tasks_have_seed = False
    for number, (last, run) in enumerate(itertools.pairwise(runs)):
        if any(seeds[: number + 1]):
            lines[run[0]] = "task.swap_random_state()\n"
        # TensorFlow's state can't be put aside.
        if last[0].on:
            tasks_have_seed |= _ALL in seeds[number]
        elif _ALL in seeds[number] - seeds[number + 1]:
            lines[run[0]] += "tf.random.set_seed(None)  # the seed above did not reach the notebook's tasks\n"
            if tasks_have_seed:
                setter = next(it for it in last if _ALL in _seeds([it, *names.called[it]], imports))
                cause = "In a job, this seed would replace the one that a task cell has set."
                report.refuse(setter.place_of(), cause, "Set the tasks' seed again in the next task cell.")
    return lines
