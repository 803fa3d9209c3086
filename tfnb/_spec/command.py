"""The declaration of a magic or a terminal command. Its parser, usage, help and Tab completion all follow from it."""

import argparse
import enum
import inspect
import keyword
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .._errors import Error
from .._util import did_you_mean


class Completes(enum.Enum):
    """What Tab offers for an argument."""

    NOTHING = enum.auto()
    TASKS = enum.auto()
    TASKS_OR_NOTEBOOK = enum.auto()
    DEVICES = enum.auto()
    NOTEBOOK_NAMES = enum.auto()
    TASK_NAMES = enum.auto()  # the names in a task's namespace


class Option:
    """One option of a command.

    `spelling` is as in its help: ``"--cpus N"``, ``"--gpus [N]"``, or ``"--replace"`` for a switch. `alias` is a
    second flag, and `parsing` goes to argparse's ``add_argument``.
    """

    def __init__(
        self, spelling: str, help: str, alias: str = "", completes: Completes | None = None, **parsing: Any
    ) -> None:
        self.spelling = spelling
        self.help = f"{help} ({parsing['default']:g} unless told)" if parsing.get("default") else help
        self.flag, _, self.value = spelling.partition(" ")
        self.flags = [*filter(None, [self.flag, alias])]
        self.parsing = parsing if self.value else {"action": "store_true", **parsing}
        self.completes = completes or (Completes.TASKS if self.value == "TASKS" else Completes.NOTHING)


@dataclass(frozen=True)
class Command:
    """A command. The first paragraph of `doc` is its summary, and ``[OPTIONS]`` in `arguments` places the options."""

    name: str
    arguments: str
    doc: str
    options: Sequence[Option] = ()
    at_least: int = 0
    at_most: int | None = None
    completes: Completes = Completes.NOTHING
    subcommands: Sequence["Command"] = ()
    usage_note: str = ""

    @property
    def word(self) -> str:
        """The last word of its name: ``start``, or ``tftask``."""
        return self.name.split()[-1].lstrip("%")

    @property
    def usage(self) -> str:
        before, _, after = self.arguments.partition("[OPTIONS]")
        words = [self.name, before.strip(), *(f"[{option.spelling}]" for option in self.options), after.strip()]
        return " ".join(filter(None, words)) + self.usage_note

    def help(self, heading: str = "::\n\n    ") -> str:
        """The text of ``%magic?`` and of ``--help``. `heading` comes before the synopsis."""
        summary, _, details = inspect.cleandoc(self.doc).partition("\n\n")
        rows = []
        for command in [*([self] if self.arguments or not self.subcommands else []), *self.subcommands]:
            rows.append((f"{command.name} {command.arguments}", "" if command is self else command.doc))
            rows += [(f"    {option.spelling}", option.help) for option in command.options]
        synopsis = "\n    ".join(f"{spelling:28}  {text}".rstrip() for spelling, text in rows)
        return f"{summary}\n\n{heading}{synopsis}\n\n{details}".rstrip()

    def error(self, message: str) -> NoReturn:
        # A tfnb.Error, since nbval and "run all" take IPython's UsageError for success.
        raise Error(f"{message[0].upper()}{message[1:]}{'' if message.endswith('?') else '.'}", f"Usage: {self.usage}")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """The options by name, the other arguments as `words`, and those joined by spaces as `text`."""
        parser = argparse.ArgumentParser(usage="", add_help=False, allow_abbrev=False)
        parser.error = self.error  # type: ignore[method-assign]
        parser.add_argument("words", nargs="*")
        for option in self.options:
            parser.add_argument(*option.flags, **option.parsing)
        given, unknown = parser.parse_known_intermixed_args(list(words))
        if unknown:
            flags = [flag for option in self.options for flag in option.flags]
            self.error(f"there is no option {unknown[0]}.{did_you_mean(unknown[0], flags)}".rstrip("."))
        if len(given.words) < self.at_least:
            self.error("an argument is missing")
        if self.at_most is not None and len(given.words) > self.at_most:
            self.error(f"{given.words[self.at_most]!r} is not expected here")
        given.text = " ".join(given.words)
        return given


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


def is_python_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
