"""Translates what a notebook's Python asks of tfnb and of IPython."""

import ast
import re
from typing import Any

from .._errors import Error
from .._spec.names import NOTEBOOK_JOB, select, split_name
from .cluster import CLUSTER
from .notebook import Report, or_skip
from .reader import Reader
from .statements import Statement, literal, statements_in
from .syntax import IMPORTS, assignment, imported_by, last_name, text_of

# What works in any program.
PLAIN_API = ("Error", "TFConfig", "__version__", "gather", "local_copy", "parse_tf_config", "patch_keras", "sharder")
JUPYTER = ("IPython", "ipykernel", "ipyparallel", "ipywidgets", "anywidget", "google.colab")

_CLUSTERS = ("tfnb.current", "tfnb.start", "tfnb.connect")
_DISPLAY = ("IPython.display.display", "IPython.core.display.display")
_NEEDLESS = ("tfnb.patch_keras", "tfnb.export", "IPython.display.clear_output")
_PROMPTS = ("pdb.set_trace", "getpass.getpass")
_CLUSTER_FIXES = {
    **dict.fromkeys(("run", "submit", "execute"), "Use a %%tftask cell"),
    "push": "Use %tfpush",
    "pull": "Use %tfpull",
    "tasks": "Use the cluster's spec",
    "select": "Use the cluster's spec",
}
_API_FIXES = {
    "trace_placement": "Use %%tfplacement, which the export takes off",
    "profile": "Use %%tfprofile, which the export takes off",
    "variables": "Use %tfvars, which the export takes out",
}
_NOTEBOOK_DEVICE = re.compile(rf"/?job:{NOTEBOOK_JOB}(?=/|$)(?:/[\w:*/]*)?")


def is_from(name: str, packages: tuple[str, ...]) -> bool:
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def translate(reader: Reader, report: Report, has_coordinator: bool) -> None:
    translator = _Translator(reader, report, has_coordinator)
    for statement in statements_in(reader.steps):
        translator.translate(statement)


class _Translator:
    """Edits one statement after another."""

    def __init__(self, reader: Reader, report: Report, has_coordinator: bool) -> None:
        self._reader, self._report, self._has_coordinator = reader, report, has_coordinator
        self._dotted = reader.imports.dotted
        self._statements = statements_in(reader.steps)
        self._bound = set().union(*(statement.usage.binds for statement in self._statements))
        assignments = (assignment(node) for statement in self._statements for node in statement.nodes())
        self._clusters = {name for name, value in assignments if self._makes_cluster(value)}

    def translate(self, statement: Statement) -> None:
        edits: dict[Any, str] = {}
        usage = statement.usage
        self._globals = {*usage.mentions, *usage.later_mentions}
        self._statement = statement
        pending: list[ast.AST] = [statement.tree]
        while pending:
            node = pending.pop()
            try:
                new = self._replacement(node)
            except Error as error:
                self._report.refuse(statement.place_of(node), error.cause, error.fix)
                continue
            if new is None:
                pending += ast.iter_child_nodes(node)
            else:
                edits[node] = new
        statement.edit(edits)

    def _makes_cluster(self, node: ast.AST | None) -> bool:
        return isinstance(node, ast.Call) and self._dotted(node.func) in _CLUSTERS

    def _is_cluster(self, node: ast.AST) -> bool:
        return self._makes_cluster(node) or (isinstance(node, ast.Name) and node.id in self._clusters)

    def _is_builtin(self, node: ast.AST, *names: str) -> bool:
        return isinstance(node, ast.Name) and node in self._globals and node.id in set(names) - self._bound

    def _replacement(self, node: ast.AST) -> str | None:
        if isinstance(node, IMPORTS):
            return self._import(node)
        if isinstance(node, ast.stmt):
            return "pass" if self._is_needless(node) else None
        if isinstance(node, ast.Call) and (new := self._call(node)) is not None:
            return new
        if isinstance(node, ast.Attribute) and (new := self._attribute(node)) is not None:
            return new
        if isinstance(node, ast.Name | ast.Attribute):
            return self._name(node)
        if self._has_coordinator and _NOTEBOOK_DEVICE.fullmatch(text := text_of(node) or ""):
            if self._statement.text_of(node)[1:-1] != text:
                raise Error("In a job, the notebook's own job is called chief.", "Write this device as a plain string.")
            return literal(text.replace(NOTEBOOK_JOB, "chief", 1))
        return None

    def _import(self, node: ast.Import | ast.ImportFrom) -> str | None:
        kept = []
        for alias, name in zip(node.names, _full_names(node), strict=True):
            if name == "tfnb.*":
                raise Error("The export can't tell which of tfnb's names this uses.", "Write: import tfnb")
            if not is_from(name, ("tfnb", *JUPYTER)):
                kept.append(alias)
            elif name.endswith(".*"):
                raise Error("A program has no Jupyter.", or_skip("Take it out"))
        if len(kept) == len(node.names):
            return None
        return ast.unparse(ast.Import(kept)) if kept else "pass"

    def _is_needless(self, node: ast.stmt) -> bool:
        value = getattr(node, "value", None)
        if isinstance(node, ast.Global):
            return node in self._statement.tree.body
        if not isinstance(value, ast.Call) or not (isinstance(node, ast.Expr) or assignment(node)[0]):
            return False
        if isinstance(node, ast.Expr) and isinstance(value.func, ast.Attribute) and self._is_cluster(value.func.value):
            return value.func.attr in ("stop", "set_network", "reset_network")
        if self._makes_cluster(value):
            return isinstance(node, ast.Expr) or not self._has_coordinator
        name = self._dotted(value.func)
        if name == "tfnb.this_task":
            return assignment(node)[0] == "task"
        return name in _NEEDLESS and isinstance(node, ast.Expr)

    def _call(self, node: ast.Call) -> str | None:
        name = self._dotted(node.func)
        if name == "tfnb.this_task" and not self._has_coordinator:
            return "task"
        if name == "tfnb.device":
            if node.keywords or len(node.args) != 1 or (text := text_of(node.args[0])) is None:
                raise Error(
                    "tfnb.device is translated only with a device's name as plain text.",
                    'Use %%tfdevice, or TensorFlow\'s own, as in: tf.device(f"/job:worker/task:{index}")',
                )
            return f"tf.device({literal(self._reader.cluster.device(text))})"
        if self._makes_cluster(node):
            return self._cluster()
        if (name in _DISPLAY or self._is_builtin(node.func, "display")) and node.keywords:
            raise Error("A program has no display.", or_skip("Use print"))
        if name == "os.chdir" and self._has_coordinator:
            cause = "The notebook's tasks follow it into another folder, but a job's don't."
            raise Error(cause, or_skip("Put the folder before each path"))
        if last_name(node) == "MultiWorkerMirroredStrategy" and self._has_coordinator:
            raise Error("All-reduce runs on the workers, and this is the notebook.", "Put it in a %%tftask cell.")
        return None

    def _cluster(self) -> str:
        if not self._has_coordinator:
            raise Error(
                "This uses the cluster from the notebook, but in this job every worker runs the task cells.",
                or_skip("Use `task` in a task cell"),
            )
        return CLUSTER

    def _attribute(self, node: ast.Attribute) -> str | None:
        owner = node.value
        if isinstance(owner, ast.Subscript) and self._is_cluster(owner.value):
            return self._task_attribute(node.attr, text_of(owner.slice))
        if self._is_cluster(owner):
            if node.attr not in ("resolver", "spec"):
                fix = _CLUSTER_FIXES.get(node.attr, "Take it out")
                raise Error(f"A cluster's `{node.attr}` has no meaning in a job.", or_skip(fix))
            self._cluster()
        is_task = isinstance(owner, ast.Call) and self._dotted(owner.func) == "tfnb.this_task"
        is_task |= isinstance(owner, ast.Name) and owner.id == "task" and bool(self._statement.on)
        if is_task and node.attr in ("server", "target"):
            raise Error(
                f"task.{node.attr} is for TF1 sessions between tasks, which can't be exported.",
                or_skip("Write that as a script, and try it with %tfrun --tf1"),
            )
        return None

    def _task_attribute(self, attribute: str, text: str | None) -> str:
        cluster, start = self._cluster(), self._reader.cluster.start
        names = select(text, start.shape.names) if text and start else []
        if len(names) != 1 or attribute not in ("device", "address", "target"):
            raise Error(
                "Of a task, only the device, the address and the target are translated, if its name is plain text.",
                'Write it as in: cluster["worker:0"].target',
            )
        device, (job, index) = self._reader.cluster.device(names[0]), split_name(names[0])
        address = f"{cluster}.spec.task_address({job!r}, {index})"
        return {"device": repr(device), "address": address, "target": f"('grpc://' + {address})"}[attribute]

    def _name(self, node: ast.Name | ast.Attribute) -> str | None:
        root: ast.AST = node
        while isinstance(root, ast.Attribute):
            root = root.value
        name = self._dotted(node) if root in self._globals or self._is_imported_here(root) else ""
        if name in _DISPLAY or self._is_builtin(node, "display"):
            return "print"
        if is_from(name, JUPYTER) or self._is_builtin(node, "get_ipython"):
            raise Error("A program has no Jupyter.", or_skip("Take it out"))
        if name in _PROMPTS or self._is_builtin(node, "input", "breakpoint"):
            raise Error("Nobody is there to answer a job's prompt.", or_skip("Take it out"))
        if not is_from(name, ("tfnb",)):
            return None
        if (member := [*name.split("."), ""][1]) not in PLAIN_API:
            raise Error(f"{name} has no meaning in this job.", or_skip(_API_FIXES.get(member, "Take it out")))
        return name

    def _is_imported_here(self, node: ast.AST) -> bool:
        imports = (each for each in self._statement.nodes() if isinstance(each, IMPORTS))
        return isinstance(node, ast.Name) and any(node.id in imported_by(each) for each in imports)


def _full_names(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [f"{node.module}.{it.name}" if isinstance(node, ast.ImportFrom) else it.name for it in node.names]
