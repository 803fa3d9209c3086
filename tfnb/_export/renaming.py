"""Gives the notebook's value a name of its own, where a task has the same name for another."""

import ast
import copy
from collections.abc import Mapping, Sequence

from .namespaces import Namespaces
from .notebook import Report
from .statements import Statement, Step, edited, free_name, parse, statements_in


def rename(names: Namespaces, steps: Sequence[Step], report: Report) -> dict[str, str]:
    """Edits the notebook's statements. Returns the new names, by the old."""
    statements = statements_in(steps)
    renamed = {name: free_name(f"notebook_{name}", statements) for name in names.conflicts}
    for statement in statements:
        if not statement.on and (stuck := _rename_in(statement, renamed, names)):
            cause = f"The notebook and the tasks have different values under the name `{stuck}`, and a program has one."
            report.refuse(statement.place_of(), cause, "Give one of the two another name.")
        elif statement.on and "task" in statement.usage.binds:
            cause = "The program needs the name `task` for this worker."
            report.refuse(statement.place_of(), cause, "Give this variable another name.")
    return renamed


def _rename_in(statement: Statement, renamed: Mapping[str, str], names: Namespaces) -> str | None:
    """Returns a name that it can't change, if there is one."""
    usage = statement.usage
    is_pushed = statement in names.run_on_tasks  # and then its functions read the task's names
    later = [node for node in usage.later_mentions if node.id in renamed]
    nodes = [node for node in usage.mentions if node.id in renamed] + ([] if is_pushed else later)
    on_both_sides = {node.id for node in later if is_pushed and statement in names.run_in_notebook}
    if stuck := (usage.unrenamable & renamed.keys()) | on_both_sides:
        return min(stuck)
    edits = {node: renamed[node.id] for node in nodes}
    expected, changed = copy.deepcopy((statement.tree, nodes))
    for node in changed:
        node.id = renamed[node.id]
    try:
        # Python 3.11 misplaces some names inside f-strings, and f"{name=}" would print the new name.
        is_right = ast.dump(parse(edited(statement.text, edits))) == ast.dump(expected)
    except (SyntaxError, ValueError, IndexError):
        is_right = False
    if not is_right:
        return nodes[0].id
    statement.edit(edits)
    return None
