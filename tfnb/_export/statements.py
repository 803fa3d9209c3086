"""Top-level statements as text that can be edited by syntax tree, so that the user's comments and layout stay."""

import ast
import io
import itertools
import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .notebook import Place
from .usage import Usage, usage_of

_INDENT = "    "
_COMMENT_WIDTH, _LONGEST_COMMENT = 118, 140  # a line that its author has wrapped already stays as it is

Edits = Mapping[Any, str]  # new text, by node


def parse(text: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as of an invalid escape, which the notebook has shown
        return ast.parse(text)


@dataclass(frozen=True)
class Tasks:
    """Some of the notebook's tasks, and the condition that holds on them in the program. It is empty for all."""

    names: tuple[str, ...]
    condition: str

    @property
    def headers(self) -> tuple[str, ...]:
        return (f"if {self.condition}:",) if self.condition else ()


@dataclass(eq=False)
class Statement:
    """A top-level statement, or several on one line, with the comments above it."""

    place: Place  # of the first line of `text`
    text: str
    on: Tasks | None = None  # None for the notebook
    scope: str = ""  # the header of a with statement around it
    tree: ast.Module = field(init=False)
    usage: Usage = field(init=False)

    def __post_init__(self) -> None:
        self.tree = parse(self.text)
        self.usage = usage_of(self.tree)

    def place_of(self, node: Any = None) -> Place:
        """The node's line; by default, the first line of code."""
        return self.place + ((node or self.tree.body[0]).lineno - 1)

    def nodes(self) -> Iterator[ast.AST]:
        return ast.walk(self.tree)

    def text_of(self, node: ast.AST) -> str:
        return ast.get_source_segment(self.text, node) or ""

    def edit(self, edits: Edits) -> None:
        """Replaces nodes. Of two edits that overlap, the outer one counts."""
        if edits:
            self.text = edited(self.text, edits)
            self.__post_init__()


@dataclass(frozen=True)
class Comment:
    """A Markdown or raw cell, or the comments at the end of a code cell."""

    place: Place
    text: str


@dataclass(frozen=True, eq=False)
class Copy:
    """A ``%tfpush`` or a ``%tfpull``."""

    place: Place
    direction: Literal["push", "pull"]
    names: tuple[str, ...]
    tasks: Tasks


Step = Statement | Comment | Copy


def split(lines: Sequence[str], place: Place) -> Iterator[Statement | Comment]:
    """The statements of a cell's body, whose first line is at `place`. Raises SyntaxError."""
    body = parse("\n".join(lines)).body
    start = 0
    for node, following in zip(body, [*body[1:], None], strict=False):
        end = node.end_lineno or node.lineno
        if following is None or following.lineno > end:
            while end < len(lines) and lines[end - 1].endswith("\\") and not lines[end].strip():
                end += 1
            yield Statement(place + start, "\n".join(lines[start:end]) + "\n")
            start = end
    if rest := comments_in(lines[start:]):
        yield Comment(place + start, rest)


def as_comment(lines: Sequence[str], place: Place) -> Iterator[Comment]:
    """The comment for some prose, unless that is blank."""
    text = re.sub(r"[\0\ud800-\udfff]", "\ufffd", "\n".join(lines)).strip("\n")
    wrap = textwrap.TextWrapper(_COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False).wrap
    parts = (part for line in text.splitlines() for part in (wrap(line) if len(line) > _LONGEST_COMMENT else [line]))
    if text.strip():
        yield Comment(place, "".join(f"# {part}".rstrip() + "\n" for part in parts))


def comments_in(lines: Iterable[str]) -> str:
    """The text of lines that hold no statement; empty if they hold no comment either."""
    text = "\n".join(line for line in lines if line.strip() != "\\").rstrip()
    return text and f"{text}\n"


def edited(text: str, edits: Edits) -> str:
    data = text.encode()  # columns count bytes
    starts = [0, *(place + 1 for place, byte in enumerate(data) if byte == ord("\n"))]
    spans = [
        (starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset, new)
        for node, new in edits.items()
    ]
    parts, done = [], 0
    for start, end, new in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            parts += [data[done:start], new.encode()]
            done = end
    return b"".join([*parts, data[done:]]).decode()


def indented(text: str) -> str:
    """The code, one level deeper. The lines inside a string stay as they are."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    strings = (token for token in tokens if "STRING" in tokenize.tok_name[token.type])
    inside = {number for token in strings for number in range(token.start[0] + 1, token.end[0] + 1)}
    lines = enumerate(text.split("\n"), 1)
    return "\n".join(line if number in inside or not line.strip() else _INDENT + line for number, line in lines)


def literal(text: str) -> str:
    """Python's spelling of the text, in double quotes where those will do."""
    spelled = repr(text)
    return f'"{spelled[1:-1]}"' if spelled[0] == "'" and '"' not in text else spelled


def statements_in(steps: Iterable[Step]) -> list[Statement]:
    return [step for step in steps if isinstance(step, Statement)]


def free_name(wanted: str, statements: Iterable[Statement]) -> str:
    """That name, or one like it, which the statements do not use."""
    taken = {word for statement in statements for word in re.findall(r"\w+", statement.text)}
    return next(name for count in itertools.count() if (name := wanted + "_" * count) not in taken)


def is_empty(statement: Statement) -> bool:
    """Whether edits have left nothing of it."""
    return all(isinstance(node, ast.Pass) for node in statement.tree.body)
