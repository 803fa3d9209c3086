"""Puts the text of ``train.py`` together."""

import ast
import itertools
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from .._spec.shape import Shape
from . import preamble, statements
from .job import PROGRAM
from .statements import Comment, Statement, indented
from .syntax import DEFINITIONS, IMPORTS, imported_by

_EXAMPLE_PORT = 2222
_PATCH = "tfnb.patch_keras()  # without it, Keras 3 fails or miscounts under this strategy"
_DOCSTRING = '''\
"""The notebook {name} as a program, from `tfnb export`.

{summary}

Start it once for each task, in a working directory that all share. Only the "task" differs between them:

    TF_CONFIG='{{"cluster": {cluster},
                "task": {task}}}' python {program}
"""'''


@dataclass(frozen=True)
class Block:
    """Some lines of the program from one cell, under the headers of ``if`` and ``with`` statements."""

    text: str
    headers: tuple[str, ...] = ()
    cell: object = None
    is_definition: bool = False


@dataclass
class Program:
    """The parts of a program, in their order."""

    style: str  # the name of a file in preambles/
    summary: str
    environment: list[str] = field(default_factory=list)
    patches_keras: bool = False
    instance: str = "task"  # the name of the object of the preamble's class
    beginning: list[str] = field(default_factory=list)
    body: list[Block] = field(default_factory=list)

    def text(self, name: str, shape: Shape, modules: Collection[ast.AST]) -> str:
        """`name` is the notebook's, and `modules` are the local ones."""
        code = statements.parse("\n".join([*self.beginning, _joined(self.body)]))
        kind, imports = preamble.text_and_imports(self.style, self.instance, code, modules)
        imports |= {"import tensorflow as tf", *(["import os"] if self.environment else [])}
        imports |= {ast.unparse(it) for it in code.body if isinstance(it, ast.ImportFrom) and it.module == "__future__"}
        if self.patches_keras or any(isinstance(node, ast.Name) and node.id == "tfnb" for node in ast.walk(code)):
            imports.add("import tfnb")
        ordered = sorted(imports, key=lambda line: ("__future__" not in line, line.startswith("from"), line))
        standard = [line for line in ordered if line.split()[1].split(".")[0] in sys.stdlib_module_names]
        head = [
            [self._docstring(name, shape)],
            standard,
            self.environment and ["# TensorFlow reads some variables when it is imported.", *self.environment],
            [line for line in ordered if line not in standard],
            [_PATCH] if self.patches_keras else [],
        ]
        body = _joined(list(_without_repeated_imports(self.body, imports, code)))
        parts = ["\n\n".join("\n".join(lines) for lines in head if lines), kind, "\n".join(self.beginning), body]
        return "\n\n\n".join(parts)

    def _docstring(self, name: str, shape: Shape) -> str:
        ports = itertools.count(_EXAMPLE_PORT)
        cluster = {job: [f"localhost:{next(ports)}" for _ in range(count)] for job, count in shape.jobs.items()}
        return _DOCSTRING.format(
            name=repr(name)[1:-1].replace('"', '\\"'),
            summary=self.summary,
            cluster=json.dumps(cluster).replace("], ", "],\n" + " " * 28),
            task=json.dumps({"type": "chief" if "chief" in shape.jobs else "worker", "index": 0}),
            program=PROGRAM,
        )


def block_of(step: Statement | Comment, *headers: str) -> Block | None:
    """The step as it stands in the program. Of a statement that has been taken out, the comments above it stay."""
    if isinstance(step, Comment):
        return Block(step.text, (), step.place.source)
    if statements.is_empty(step):
        return _comments_above(step.tree.body[0], Block(step.text, (), step.place.source))
    is_definition = isinstance(step.tree.body[0], DEFINITIONS)
    return Block(
        _without_needless_passes(step), tuple(filter(None, [*headers, step.scope])), step.place.source, is_definition
    )


def _without_needless_passes(statement: Statement) -> str:
    """The text, without what edits have left of the statements that they took out of a block."""
    bodies = (getattr(node, name, None) for node in statement.nodes() for name in ("body", "orelse", "finalbody"))
    mixed = (body for body in bodies if isinstance(body, list) and not all(isinstance(it, ast.Pass) for it in body))
    passes = {node.lineno for body in mixed for node in body if isinstance(node, ast.Pass)}
    lines = enumerate(statement.text.split("\n"), 1)
    return "\n".join(line for number, line in lines if number not in passes or line.strip() != "pass")


def _comments_above(node: ast.stmt, block: Block) -> Block | None:
    comments = statements.comments_in(block.text.split("\n")[: node.lineno - 1])
    return replace(block, text=comments, headers=()) if comments else None


def _without_repeated_imports(blocks: Sequence[Block], imports: set[str], code: ast.Module) -> Iterator[Block]:
    seen, meanings = set(imports), preamble.meanings_of_names(code)
    for block in blocks:
        nodes = statements.parse(block.text).body
        if len(nodes) == 1 and isinstance(node := nodes[0], IMPORTS):
            if ast.unparse(node) in seen and all(len(meanings.get(name, ())) == 1 for name in imported_by(node)):
                yield from filter(None, [_comments_above(node, block)])
                continue
            seen |= set() if block.headers else {ast.unparse(node)}
        yield block


def _joined(blocks: Sequence[Block]) -> str:
    """Blocks of one cell share the headers that they have in common."""
    parts: list[str] = []
    for last, block in itertools.pairwise([Block("", cell=object()), *blocks]):
        pairs = zip(last.headers if last.cell == block.cell else (), block.headers, strict=False)
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        text = block.text.lstrip("\n")
        blank_lines = int(text != block.text or last.cell != block.cell)
        if any(it.is_definition and not it.headers for it in (last, block)):
            blank_lines = 2
        for depth in reversed(range(len(block.headers))):
            text = (f"{block.headers[depth]}\n" if depth >= shared else "") + indented(text)
        parts.append("\n" * blank_lines + text)
    return "".join(parts).lstrip("\n")
