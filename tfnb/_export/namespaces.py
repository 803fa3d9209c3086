"""Follows each name through the notebook's namespace and the tasks', and through the one that the program has.

Where the program would give a name another value than the notebook or a task saw, the name needs a second one.
"""

import ast
import builtins
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .notebook import SKIP_TAG, Place, Report
from .statements import Copy, Statement, Step
from .syntax import IMPORTS, Imports, calls_in, imported_by
from .values import Value, is_plain, only_shows, value_of

_ALWAYS_THERE = frozenset([*vars(builtins), "__builtins__", "__name__", "tfnb"]) - {"_", "display", "get_ipython"}
_HIDES_NAMES = ("exec", "globals", "locals", "vars")


@dataclass
class _Worker:
    """The names of one task in the notebook's cluster, and of its process in the job."""

    own: dict[str, Value]
    merged: dict[str, Value]
    arrived: dict[str, Value] = field(default_factory=dict)


class Namespaces:
    """The outcome of following a notebook's steps.

    `workers` are the tasks that run task cells, `given` the names that the program's head defines, and `lost` those
    that the program lacks, each with the reason.
    """

    def __init__(
        self, workers: Sequence[str], given: Iterable[str], lost: Mapping[str, str], imports: Imports, report: Report
    ) -> None:
        self.conflicts: set[str] = set()
        self.called: dict[Statement, set[Statement]] = {}  # the statements whose functions each may call
        self.sources: dict[Step, set[Step]] = {}  # the steps whose values each step uses
        self.copied: dict[Copy, dict[str, Value]] = {}
        self.run_in_notebook: set[Statement] = set()  # the statements whose functions the notebook uses
        self.run_on_tasks: set[Statement] = set()
        self._given = {name: Value(None, imports.names.get(name, name), is_fixed=True) for name in given}
        self._notebook = {name: value for name, value in self._given.items() if name != "task"}
        self._workers = {name: _Worker(dict(self._given), dict(self._given)) for name in workers}
        self._lost, self._imports, self._report = lost, imports, report
        self._altered: dict[str, Place] = {}  # the modules whose attributes the notebook has set
        self._bound_by_functions: set[str] = set()
        self._knows_all_names = True

    def follow(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.sources[step] = set()
            if isinstance(step, Statement):
                self._bound_by_functions |= step.usage.later_binds
                self._knows_all_names &= not _hides_names(step)
                for worker in [self._workers[name] for name in step.on.names] if step.on else [None]:
                    self._run(step, worker)
            elif isinstance(step, Copy):
                self.copied[step] = {}
                (self._push if step.direction == "push" else self._pull)(step)
        self._check_functions()

    def _names(self, worker: _Worker | None) -> dict[str, Value]:
        return worker.own if worker else self._notebook

    def _bind(self, name: str, value: Value, worker: _Worker | None) -> None:
        self._names(worker)[name] = value
        for each in [worker] if worker else self._workers.values():
            each.merged[name] = value

    def _read(self, name: str, step: Step, worker: _Worker | None) -> Value | None:
        if value := self._names(worker).get(name):
            if not all(value.is_same(it.merged.get(name)) for it in ([worker] if worker else self._workers.values())):
                self.conflicts.add(name)
            self.sources[step].update(filter(None, [value.step]))
        return value

    def _reach(self, names: Iterable[str], worker: _Worker | None) -> tuple[list[str], set[Statement]]:
        """The names, with all that their functions read; and those functions."""
        found = list(names)
        functions: set[Statement] = set()
        for name in found:
            value = self._names(worker).get(name)
            for function in sorted(value.functions - functions if value else (), key=lambda it: it.place):
                functions.add(function)
                found += [later for later in function.usage.later_reads if later not in found]
        return found, functions

    def _run(self, statement: Statement, worker: _Worker | None) -> None:
        usage, names = statement.usage, self._names(worker)
        self._require_defined(statement, worker)
        reached, functions = self._reach(usage.reads, worker)
        (self.run_on_tasks if worker else self.run_in_notebook).update(functions)
        self.called[statement] = functions
        read = {name: value for name in reached if (value := self._read(name, statement, worker))}
        self._check_modules(statement, read, worker)
        new = value_of(statement, {name: read[name] for name in usage.reads if name in read}, functions, self._imports)
        self._change(statement, read, new, worker)
        imported = {k: v for it in statement.tree.body if isinstance(it, IMPORTS) for k, v in imported_by(it).items()}
        for name in usage.binds:
            if (old := names.get(name)) and old.step and hasattr(statement.tree.body[0], "orelse"):
                self.sources[statement].add(old.step)  # a branch or a loop may leave it as it was
            self._bind(name, Value(statement, imported[name], is_fixed=True) if name in imported else new, worker)
        if not worker and "task" in usage.binds and "task" in self._given:
            self.conflicts.add("task")

    def _change(self, statement: Statement, read: Mapping[str, Value], new: Value, worker: _Worker | None) -> None:
        """Notes what the statement and its functions change in place, or bind under a global statement."""
        usage, called = statement.usage, [function.usage for function in self.called[statement]]
        changed = usage.changes.union(*(each.later_changes for each in called))
        if any(each.changes_arguments for each in called):
            changed |= {it.id for call in calls_in(statement.tree) for it in call.args if isinstance(it, ast.Name)}
        if not only_shows(statement, self._imports):
            changed |= {name for name, value in read.items() if value.is_object}
        for name in changed & read.keys() - usage.binds:
            old = read[name]
            if not old.is_fixed or (old.is_class and name in usage.changes):
                stored = (node for each in [usage, *called] for node in each.stored.get(name, ()))
                is_still_plain = old.is_plain and all(map(is_plain, stored))
                held = old.functions | (new.functions if name in usage.changes else frozenset())
                self._bind(name, replace(old, step=statement, is_plain=is_still_plain, functions=held), worker)
        for name in set().union(*(each.later_binds for each in called)):
            self._bind(name, Value(statement), worker)

    def _check_modules(self, statement: Statement, read: Mapping[str, Value], worker: _Worker | None) -> None:
        """Refuses an assignment to a module's attribute in the notebook, if a task then uses that module as it was."""
        for name, value in read.items():
            module, node = value.imported.partition(".")[0], statement.usage.sets.get(name)
            if not module or module in sys.stdlib_module_names or module == "matplotlib":
                continue
            if node and not worker:
                self._altered[module] = statement.place_of(node)
            elif node:
                self._altered.pop(module, None)
            elif worker and module in self._altered:
                cause = f"This changes {module} only in the notebook, but in a job the task cells share that module."
                self._report.refuse(self._altered[module], cause, "Do the same in a task cell, or pass the value on.")

    def _push(self, push: Copy) -> None:
        if missing := [name for name in push.names if name not in self._notebook]:
            self._refuse_undefined(missing[0], push, None, None)
        reached, _ = self._reach(push.names, None)
        for name in reached:
            if not (value := self._notebook.get(name)):
                continue
            for worker in (self._workers[task] for task in push.tasks.names):
                held = worker.own.get(name)
                if name in push.names or held is None or (held is worker.arrived.get(name) and held is not value):
                    self.copied[push][name] = value
                    self._read(name, push, None)
                    worker.own[name] = worker.arrived[name] = worker.merged[name] = value

    def _pull(self, pull: Copy) -> None:
        for name in pull.names:
            workers = [self._workers[task] for task in pull.tasks.names]
            values = [self._read(name, pull, worker) for worker in workers]
            if not all(values):
                self._refuse_undefined(name, pull, None, workers[0])
            value = values[0] or Value(pull)
            is_plain = all(each and each.is_plain for each in values)
            self.copied[pull][name] = replace(value, is_plain=is_plain)
            self._bind(name, Value(pull, is_object=value.is_object, is_plain=is_plain), None)

    def _require_defined(self, statement: Statement, worker: _Worker | None) -> None:
        if any(isinstance(node, ast.Try) for node in statement.nodes()):
            return
        usage, names = statement.usage, self._names(worker)
        is_loop = any(isinstance(node, ast.For | ast.While) for node in statement.nodes())
        for name, node in usage.reads.items():
            if name not in names and not (is_loop and name in usage.binds) and name not in self._bound_by_functions:
                self._refuse_undefined(name, statement, node, worker)

    def _check_functions(self) -> None:
        known = set(self._notebook).union(*(worker.own for worker in self._workers.values()))
        for function in self.run_in_notebook | self.run_on_tasks:
            for name, node in function.usage.later_reads.items():
                if name in self._lost and name not in known:
                    self._refuse_undefined(name, function, node, None)

    def _refuse_undefined(self, name: str, step: Step, node: ast.AST | None, worker: _Worker | None) -> None:
        if name in _ALWAYS_THERE or not self._knows_all_names or self._lost.get(name) == "":
            return
        place = step.place_of(node) if isinstance(step, Statement) else step.place
        if name in self._lost:
            cause, fix = (
                f"`{name}` comes from {self._lost[name]}.",
                f"Leave out this cell too, with the tag {SKIP_TAG}.",
            )
        elif worker and name in self._notebook and self._notebook[name].imported:
            cause, fix = f"Only the notebook has imported `{name}`.", "Import it in the task cell too."
        elif worker and name in self._notebook:
            cause, fix = f"`{name}` is the notebook's, and this task has not got it.", f"Add above: %tfpush {name}"
        elif not worker and any(name in each.own for each in self._workers.values()):
            cause, fix = f"`{name}` is a task's, and the notebook has not got it.", f"Add above: %tfpull {name}"
        else:
            cause = f"No earlier cell defines `{name}`{' on this task' * bool(worker)}."
            fix = "A job runs the cells from top to bottom: restart the kernel, and run them all."
        self._report.refuse(place, cause, fix)


def _hides_names(statement: Statement) -> bool:
    """Whether code after it may use a name that no statement binds: one that is made unseen, or never evaluated."""
    is_lazy = any(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in statement.tree.body)
    calls = calls_in(statement.tree, *_HIDES_NAMES)
    return is_lazy or "*" in statement.usage.binds or any(isinstance(call.func, ast.Name) for call in calls)
