"""Splits a magic's line into words: quotes, ``{name}`` fields and a closing comment."""

import ast
import contextlib
import re
from collections.abc import Mapping
from typing import Any

from .._errors import Error

# Braces that start with a name hold an expression. Others, such as JSON's, are plain text.
_FIELD = r"\{(?P<expression>\s*[^\W\d][^{}]*)\}"
_PIECE = re.compile(
    r"(?P<space>\s+)|'(?P<single>[^']*)'|\"(?P<double>[^\"]*)\"|(?P<unclosed>['\"])"
    rf"|(?P<escaped>\{{\{{[^{{}}]*\}}\}})|{_FIELD}|(?P<plain>.)",
    re.DOTALL,
)
_IN_QUOTES = re.compile(rf"(?P<escaped>\{{\{{[^{{}}]*\}}\}})|{_FIELD}")
_FORMAT = re.compile(r"[0-9]{0,2}(?:\.[0-9]{1,2})?[defg]?")


def split(line: str, namespace: Mapping[str, Any]) -> list[str]:
    """The words. As in a shell, only a field that stands alone and unquoted may give several."""
    words: list[list[re.Match[str]]] = [[]]
    for piece in _PIECE.finditer(line):
        if piece["plain"] == "#" and not words[-1]:
            break
        if piece["unclosed"]:
            raise Error(f"A quote is not closed in: {line.strip()}", f"Add the closing {piece['unclosed']}")
        if piece["space"]:
            words.append([])
        else:
            words[-1].append(piece)
    result: list[str] = []
    for pieces in filter(None, words):
        text = "".join(_text_of(piece, namespace) for piece in pieces)
        result += text.split() if len(pieces) == 1 and pieces[0]["expression"] else [text]
    return result


def _text_of(piece: re.Match[str], namespace: Mapping[str, Any]) -> str:
    if piece["escaped"]:
        return piece["escaped"][1:-1]
    if piece["expression"]:
        return evaluate(piece["expression"].strip(), namespace)
    if piece["plain"]:
        return piece["plain"]
    return _IN_QUOTES.sub(lambda field: _text_of(field, namespace), piece["single"] or piece["double"] or "")


def names_in(field: str) -> set[str]:
    """The names that the text between a field's braces uses; none if it is no expression."""
    tree = _parsed(_without_format(field)[0])
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if tree else set()


def _parsed(expression: str) -> ast.AST | None:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse(expression.strip(), mode="eval")
    return None


def _without_format(field: str) -> tuple[str, str]:
    """The expression, and any format after it, as in ``index:02d``."""
    expression, colon, spec = field.rpartition(":")
    return (expression, spec) if colon and _FORMAT.fullmatch(spec) and not _parsed(field) else (field, "")


def evaluate(expression: str, namespace: Mapping[str, Any]) -> str:
    """The text that a field gives."""
    source, spec = _without_format(expression)
    try:
        value = eval(source, dict(namespace))
        value = format(value, spec) if spec else value
    except NameError as error:
        raise Error(
            f"The line uses {{{expression}}}, but `{error.name}` is not defined in the notebook.",
            "Define it in an earlier cell. For the braces themselves, write {{...}}.",
        ) from None
    except Exception as error:
        raise Error(f"{{{expression}}} failed: {type(error).__name__}: {error}") from None
    return " ".join(map(_spell, value)) if isinstance(value, list | tuple) else _spell(value)


def _spell(value: Any) -> str:
    # Not isinstance: a task loads this module too, and has no use for the cluster's.
    return value.name if (type(value).__module__, type(value).__name__) == ("tfnb", "Task") else str(value)
