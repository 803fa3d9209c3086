"""Reads a notebook's cells into steps, and translates their magics."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .._ipython.syntax import as_python
from .._magics.cluster import tfcluster
from .._magics.device import tfdevice
from .._magics.tasks import tfpull, tfpush, tftask
from .._spec.command import is_python_name
from .._spec.shape import Shape
from . import magics, statements
from .cluster import NotebookCluster, Start
from .constants import Constants
from .notebook import SKIP_TAG, Cell, Place, Report, or_skip
from .statements import Comment, Copy, Statement, Step, Tasks, literal
from .syntax import Imports, calls_in, last_name
from .usage import usage_of


@dataclass
class _Header:
    """What the cell magics at the top of a cell say."""

    on: Tasks | None = None
    scope: str = ""
    background: Place | None = None


class Reader:
    """The steps of a notebook, and what else its magics say. `shape` is for a notebook that starts no cluster."""

    def __init__(self, report: Report, shape: Shape | None) -> None:
        self.steps: list[Step] = []
        self.cluster = NotebookCluster(shape)
        self.imports = Imports([ast.parse("import tfnb")])  # also if the cell that imports it is left out
        self.files: dict[str, str] = {}  # from %%writefile
        self.lost: dict[str, str] = {}  # names that the program lacks, each with the reason; none if that was refused
        self._report = report
        self._constants = Constants()
        self._background: Place | None = None

    def read(self, cell: Cell) -> None:
        if SKIP_TAG in cell.tags:
            self._lose_names(cell, f"cell {cell.number}, which is tagged {SKIP_TAG}")
        elif not cell.is_code:
            self.steps += statements.as_comment(cell.lines, cell.place(1))
        else:
            before = self._report.count
            if "raises-exception" in cell.tags:
                self._report.refuse(cell.place(1), "This cell is meant to raise, which would end the job.", or_skip())
            else:
                self._read_code(cell)
            if self._report.count > before:
                self._lose_names(cell, "")

    @contextlib.contextmanager
    def _refusing(self, place: Place) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._report.refuse(place, error.cause, error.fix)
        except (SyntaxError, ValueError, RuntimeError, MemoryError) as error:  # as the parsers raise them
            place += (getattr(error, "lineno", None) or 1) - 1
            self._report.refuse(place, f"This is not Python: {getattr(error, 'msg', error)}.", or_skip("Mend it"))

    def _lose_names(self, cell: Cell, reason: str) -> None:
        if cell.is_code:
            with contextlib.suppress(SyntaxError, ValueError, RuntimeError, MemoryError):
                lines = as_python([re.sub(r"^\s*%%.*", "", line) for line in cell.lines])
                self.lost = dict.fromkeys(usage_of(statements.parse("\n".join(lines))).binds, reason) | self.lost

    def _lose_result(self, magic: str, line: str, place: Place) -> None:
        names = magics.names_kept_by(magic, line)
        self.lost = dict.fromkeys(names, f"{magic} in {place}, which a job does not run") | self.lost

    def _read_code(self, cell: Cell) -> None:
        header, body = _Header(), 0
        for number, text in enumerate(cell.lines, 1):
            if magic := re.fullmatch(r"\s*%%(\S*)\s*(.*)", text):
                has_code, body = False, number
                with self._refusing(cell.place(number)):
                    has_code = self._cell_magic(magic[1], magic[2], cell.place(number), header)
                if not has_code:
                    return
            elif text.strip():
                break
        with self._refusing(cell.place(body + 1)):
            for part in statements.split(as_python(cell.lines[body:]), cell.place(body + 1)):
                if isinstance(part, Comment):
                    self.steps.append(part)
                else:
                    part.on, part.scope = header.on, header.scope
                    self._read_statement(part)
        self._background = header.background or self._background

    def _cell_magic(self, name: str, line: str, place: Place, header: _Header) -> bool:
        """Returns whether the rest of the cell is code."""
        if name in ("tftask", "tfdevice") and (header.on or header.scope):
            raise Error(f"%%{name} can't be translated under that magic.", "Inside the cell, use: with tf.device(...):")
        if name == "tftask":
            self._task_cell(line, place, header)
        elif name == "tfdevice":
            header.scope = self._device_scope(line, place)
        elif name in magics.LOOKING_CELLS:
            self._lose_result(f"%%{name}", line, place)
        elif name == "writefile":
            magics.write_file(self.files, line, place.lines[place.line :])
        elif name in magics.TEXT_CELLS:
            self.steps += statements.as_comment(place.lines[place.line :], place)
        else:
            raise magics.no_meaning(f"%%{name}")
        return name not in ("writefile", *magics.TEXT_CELLS)

    def _read_statement(self, statement: Statement) -> None:
        self.imports.add(statement.tree)
        edits, copies = {}, []
        for node in statement.nodes():
            if isinstance(node, ast.Expr | ast.Assign) and magics.is_magic(node.value):
                edits[node] = "pass"  # also if it is refused, so that it is refused only once
                with self._refusing(statement.place_of(node)):
                    translated = self._line_magic(statement, node)
                    if isinstance(translated, Copy):
                        copies.append(translated)
                    elif translated:
                        edits[node] = translated
        for call in calls_in(statement.tree):
            if self.imports.dotted(call.func) in ("tfnb.start", "tfnb.connect"):
                with self._refusing(statement.place_of(call)):
                    self._start_by_call(statement, call)
        statement.edit(edits)
        self.imports.add(statement.tree)
        self._require_program(statement)
        if self._background and (copies or not statements.is_empty(statement)):
            cause = "This runs in the background while later code runs, but a program does one thing at a time."
            self._report.refuse(self._background, cause, "Leave out --background, or put %tfwait in the next cell.")
        if not statement.on:
            self._constants.follow(statement)
        self.steps += [statement, *copies]

    def _require_program(self, statement: Statement) -> None:
        """Refuses what only a notebook takes at the top level."""
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(statement.tree, "", "exec", dont_inherit=True)
        except SyntaxError as error:
            fix = or_skip("Use asyncio.run" if re.search("await|async", error.msg) else "Mend it")
            self._report.refuse(statement.place_of(error), f"A program can't run this: {error.msg}.", fix)

    def _line_magic(self, statement: Statement, node: Any) -> str | Copy | None:
        """What a line magic or a shell command becomes; None if a program has no use for it."""
        place, arguments = statement.place_of(node), [argument.value for argument in node.value.args]
        if last_name(node.value) != "run_line_magic":
            if magics.is_needless_command(arguments[0]) and isinstance(node, ast.Expr):
                return None
            raise Error("A program has no shell commands.", or_skip("Use subprocess.run(..., check=True)"))
        name, line = arguments
        if isinstance(node, ast.Assign):
            raise Error(f"A program has no result of %{name}.", or_skip("Write it in Python"))
        if magics.is_needless(name, line):
            self._lose_result(f"%{name}", line, place)
            return None
        if name == "time":
            with contextlib.suppress(SyntaxError):
                return line.strip() if statements.parse(line.strip()).body else None
        if name in ("env", "set_env"):
            return self._environment(line, statement, place)
        if name not in ("tfcluster", "tfwait", "tfpush", "tfpull"):
            raise magics.no_meaning(f"%{name}")
        if statement.on or node not in statement.tree.body:
            where = "a task cell" if statement.on else "a loop, a function or another block"
            raise Error(f"%{name} stands in {where}.", "Move it to the top level of an ordinary cell.")
        if name == "tfcluster":
            self._cluster_command(magics.first_word(line), line, place)
        elif name == "tfwait":
            self._background = None
        else:
            return self._copy(name, line, place)
        return None

    def _environment(self, line: str, statement: Statement, place: Place) -> str | None:
        if not (found := re.fullmatch(r"([^\s=]+)(?:\s*=\s*|\s+)(.*)", line.strip())):
            return None
        if re.search(r"[${]", line):
            raise Error("IPython fills in the $ or the braces.", 'Write it as in: os.environ["NAME"] = str(value)')
        self.steps.append(Statement(place, "import os\n", statement.on))
        self.imports.names["os"] = "os"
        return f"os.environ[{literal(found[1])}] = {literal(found[2])}"

    def _cluster_command(self, word: str, line: str, place: Place) -> None:
        if word == "start":
            command = next(command for command in tfcluster.command.subcommands if command.word == word)
            given = command.parse(self._constants.words(line)[1:])
            self.cluster.begin(Start.from_line(given), place, given.replace)
        elif word == "connect":
            self.cluster.connect(place)
        elif word == "stop":
            self.cluster.has_stopped = True
        else:
            raise Error(f"`%tfcluster {word}` has no meaning in a job, whose tasks are the scheduler's.", or_skip())

    def _start_by_call(self, statement: Statement, call: ast.Call) -> None:
        if statement.on or not any(getattr(node, "value", None) is call for node in statement.tree.body):
            raise Error(
                "This starts a cluster inside other code.", "Give it a line of its own: cluster = tfnb.start(...)"
            )
        if self.imports.dotted(call.func) == "tfnb.connect":
            self.cluster.connect(statement.place_of(call))
        else:
            keywords = {str(keyword.arg): self._constants.argument(keyword.value) for keyword in call.keywords}
            start = Start.from_call(list(map(self._constants.argument, call.args)), keywords)
            self.cluster.begin(start, statement.place_of(call), bool(keywords.get("replace")))

    def _task_cell(self, line: str, place: Place, header: _Header) -> None:
        given = tftask.command.parse(self._constants.words(line))
        if given.tf1:
            other_way = "Write it as a script, and try that with %tfrun --tf1"
            raise Error("TF1 graphs on several tasks can't be exported.", or_skip(other_way))
        if given.timeout:
            self._report.note(f"The job has no --timeout, as {place} has. Its time limit is the scheduler's.")
        header.on, header.background = self.cluster.tasks(given.text), place if given.background else None

    def _copy(self, magic: str, line: str, place: Place) -> Copy:
        given = (tfpush if magic == "tfpush" else tfpull).command.parse(self._constants.words(line))
        names = tuple(given.text.replace(",", " ").split())
        if odd := [word for word in names if not is_python_name(word)]:
            raise Error(f"{odd[0]!r} is not a Python name.", "Give the value a name of its own first.")
        if magic == "tfpush":
            return Copy(place, "push", names, self.cluster.tasks(" ".join(given.to or ())))
        self._constants.forget(names)
        return Copy(place, "pull", names, self.cluster.tasks(" ".join(given.on or ())))

    def _device_scope(self, line: str, place: Place) -> str:
        given = tfdevice.command.parse(self._constants.words(line))
        scopes = [f"tf.device({literal(self.cluster.device(given.text))})"]
        if given.graph is not None:
            if not is_python_name(given.graph):
                raise Error(f"{given.graph!r} can't be the name of a graph.", "Give a Python name.")
            if not any(given.graph in it.usage.binds for it in statements.statements_in(self.steps)):
                self.steps.append(Statement(place, f"{given.graph} = tf.Graph()\n"))
            scopes.insert(0, f"{given.graph}.as_default()")
        if given.variables:
            if given.graph:
                raise Error(
                    "--variables is not translated for a graph.", "Use tf.compat.v1.train.replica_device_setter."
                )
            scopes.append(self.cluster.spreading(given.variables, given.balance != "round-robin"))
            self._report.note(
                f"Under --variables ({place}), the job does not keep an optimizer's slots and updates beside their "
                "weights, so it sends more. ParameterServerStrategy does keep them there."
            )
        return f"with {', '.join(scopes)}:"
