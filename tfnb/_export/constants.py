"""The notebook's names whose values its text shows, and the magics' lines and arguments that use them."""

import ast
import contextlib
from collections.abc import Iterable
from typing import Any

from .._errors import Error
from .._magics import line as magic_line
from .statements import Statement
from .syntax import assignment, literal_value


class Constants:
    """The names that the statements so far have set to literals."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def follow(self, statement: Statement) -> None:
        usage, (name, value) = statement.usage, assignment(statement.tree.body[-1])
        self.forget(usage.binds | usage.changes | usage.later_binds | usage.later_changes)
        with contextlib.suppress(ValueError):
            self._values[name] = literal_value(value)

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._values.pop(name, None)

    def words(self, line: str) -> list[str]:
        """The words of a magic's line, with its ``{name}`` fields filled in."""
        magic_line.split(line.replace("{", "(").replace("}", ")"), {})  # for its error about quotes
        try:
            return magic_line.split(line, {"__builtins__": {}, **self._values})
        except Error:
            raise Error(
                "A value in braces is known only when the notebook runs.",
                "Write it out, or use a name that an earlier line sets to a literal, as in: WORKERS = 2",
            ) from None

    def argument(self, node: ast.expr) -> Any:
        try:
            return self._values[node.id] if isinstance(node, ast.Name) else literal_value(node)
        except (KeyError, ValueError):
            raise Error("An argument is known only when the notebook runs.", "Write out its value.") from None
