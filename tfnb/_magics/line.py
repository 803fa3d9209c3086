"""A magic's line: words, quotes, ``{name}``, a closing comment, and options."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from .._errors import Error
from .._util.text import did_you_mean

# Braces that start with a name hold an expression. Others, such as JSON's, are plain text.
_FIELD = r"\{(?P<expression>\s*[^\W\d][^{}]*)\}"
_PIECE = re.compile(
    r"(?P<space>\s+)|'(?P<single>[^']*)'|\"(?P<double>[^\"]*)\"|(?P<unclosed>['\"])"
    rf"|(?P<escaped>\{{\{{[^{{}}]*\}}\}})|{_FIELD}|(?P<plain>.)",
    re.DOTALL,
)
_IN_QUOTES = re.compile(rf"(?P<escaped>\{{\{{[^{{}}]*\}}\}})|{_FIELD}")


def split(line: str, namespace: Mapping[str, Any]) -> list[str]:
    """As in a shell, a field that stands alone and unquoted may give several words; any other stays in one."""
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
        return _evaluate(piece["expression"].strip(), namespace)
    if piece["plain"]:
        return piece["plain"]
    return _IN_QUOTES.sub(lambda field: _text_of(field, namespace), piece["single"] or piece["double"] or "")


def _evaluate(expression: str, namespace: Mapping[str, Any]) -> str:
    try:
        value = eval(expression, dict(namespace))
    except NameError as error:
        raise Error(
            f"The line uses {{{expression}}}, but `{error.name}` is not defined in the notebook.",
            "Define it in an earlier cell. For the braces themselves, write {{...}}.",
        ) from None
    except Exception as error:
        raise Error(f"{{{expression}}} failed: {type(error).__name__}: {error}") from None
    return " ".join(map(_spell, value)) if isinstance(value, list | tuple) else _spell(value)


def _spell(value: Any) -> str:
    return value.name if type(value).__module__ == "tfnb" and hasattr(value, "name") else str(value)


class Parser(argparse.ArgumentParser):
    """Raises tfnb.Error: nbval, and "run all", take IPython's UsageError for success."""

    def __init__(self, usage: str) -> None:
        super().__init__(usage=usage.replace("%", "%%"), add_help=False, allow_abbrev=False)
        self._usage = f"Usage: {usage}"
        self.add_argument("words", nargs="*")

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message[0].upper()}{message[1:]}{'' if message.endswith('?') else '.'}", self._usage)

    def parse(self, words: list[str], *, at_least: int = 0, at_most: int | None = None) -> argparse.Namespace:
        arguments, unknown = self.parse_known_intermixed_args(words)
        if unknown:
            self.error(
                f"there is no option {unknown[0]}.{did_you_mean(unknown[0], self._option_string_actions)}".rstrip(".")
            )
        if len(arguments.words) < at_least:
            self.error("an argument is missing")
        if at_most is not None and len(arguments.words) > at_most:
            self.error(f"{arguments.words[at_most]!r} is not expected here")
        arguments.text = " ".join(arguments.words)
        return arguments


def seconds(text: str) -> float:
    try:
        return float(text.removesuffix("s"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds") from None


def whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number") from None


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=value")
    return name, value
