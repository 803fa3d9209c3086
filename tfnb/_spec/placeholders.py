"""Placeholders such as ``{job}`` and ``{index}``, which each task of a run fills in for itself."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from .._errors import Error
from .names import split_name

Values = Mapping[str, Any]

_USUAL_JOBS = ("ps", "worker", "chief", "master")  # they have a placeholder even in a shape that lacks them
PLACEHOLDERS = ("job", "index", "hosts", *(f"{job}_hosts" for job in _USUAL_JOBS))
BRACES = re.compile(r"\{\{(?P<escaped>[^{}]*)\}\}|\{(?P<inside>[^{}]*)\}")
_PLACEHOLDER = re.compile(r"(?P<name>\w+)(?::(?P<format>[0-9]{1,2}d?))?")


def values_for(task: str, hosts: Mapping[str, Sequence[str]] | None = None) -> dict[str, Any]:
    """The task's placeholders. `hosts` has the addresses of each job, once those are known."""
    job, index = split_name(task)
    values = {"job": job, "index": index}
    if hosts is not None:
        values |= {f"{name}_hosts": ",".join(hosts.get(name, ())) for name in (*_USUAL_JOBS, *hosts)}
        values["hosts"] = ",".join(address for listed in hosts.values() for address in listed)
    return values


@dataclass(frozen=True)
class Expression:
    """An expression from a magic's line that uses a placeholder, and so has a value for each task."""

    evaluate: Callable[[Values], str]
    stands_alone: bool = False  # unquoted, so that it may give several words


@dataclass(frozen=True)
class Template:
    """Text with placeholders, and with `expressions`, which go by the braces that stand for them in the text."""

    text: str
    expressions: Mapping[str, Expression] = field(default_factory=dict)

    @classmethod
    def of(cls, value: object) -> Self:
        return value if isinstance(value, cls) else cls(str(value))

    def uses_placeholders(self, jobs: Iterable[str]) -> bool:
        """Whether `fill` would change the text, in a run with those jobs."""
        if any(braces in self.text for braces in self.expressions):
            return True
        return self.fill(values_for("worker:0", dict.fromkeys(jobs, ()))) != self.text

    def fill(self, values: Values) -> str:
        return BRACES.sub(lambda braces: self._replacement(braces, values), self.text)

    def words(self, values: Values) -> list[str]:
        whole = self.expressions.get(self.text)
        return self.fill(values).split() if whole and whole.stands_alone else [self.fill(values)]

    def _replacement(self, braces: re.Match[str], values: Values) -> str:
        if expression := self.expressions.get(braces[0]):
            return expression.evaluate(values)
        found = _PLACEHOLDER.fullmatch(braces["escaped"] or braces["inside"] or "")
        if not found or found["name"] not in (*values, *PLACEHOLDERS):
            return braces[0]
        if braces["escaped"]:
            return braces[0][1:-1]
        if found["name"] not in values:
            raise Error(f"{braces[0]} can't stand in {self.text}.", "A path can have only {job} and {index}.")
        if found["format"] and found["name"] != "index":
            raise Error(f"{braces[0]} has a number's format, but is text.", f"Write {{{found['name']}}}.")
        return format(values[found["name"]], found["format"] or "")

    def __str__(self) -> str:
        return self.text
