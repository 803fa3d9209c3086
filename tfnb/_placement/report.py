"""The placement report: plain data, which can be pickled."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from .._spec.names import NOTEBOOK
from .._util.text import plural


class Definition(NamedTuple):
    """A line of the user's code outside the traced cell."""

    file: str
    line: int
    function: str
    text: str


class SourceLocation(NamedTuple):
    line: int | None = None  # of the traced cell
    definition: Definition | None = None  # the line that it led to


class _AtSite:
    site: SourceLocation

    @property
    def line(self) -> int | None:
        """In the cell, where the magic is line 1; in a script, in its file."""
        return self.site.line


@dataclass(frozen=True)
class Variable:
    name: str
    task: str
    shape: tuple[int | None, ...] | None
    dtype: str
    nbytes: int | None  # None if they depend on the contents
    lost: bool = False


class Certainty(StrEnum):
    EXACT = "exact"
    AT_MOST = "at most"  # in a branch, or perhaps copied before
    EACH_ITERATION = "each iteration"  # in a loop of a graph, whose length only the run decides


class Reason(StrEnum):
    """Why an op is not on the device that was asked for."""

    NO_SUCH_DEVICE = "no such device"
    WITH_VARIABLE = "stays with its variable"
    COMPILED = "compiled by XLA"
    MOVED = "moved by TensorFlow"


@dataclass(eq=False)
class Op(_AtSite):
    type: str
    name: str  # with its name scopes
    requested: str  # empty if no scope asked for a device
    device: str
    task: str
    site: SourceLocation = field(repr=False)
    reason: Reason | None = None
    count: int = 0  # of runs
    certainty: Certainty = Certainty.EXACT  # of the count


@dataclass(eq=False)
class Transfer(_AtSite):
    source: str
    destination: str
    what: str  # a variable's name, or what made the tensor
    site: SourceLocation = field(repr=False)
    certainty: Certainty = Certainty.EXACT
    nbytes: int | None = 0  # in all; None if they depend on the data
    count: int = 0
    ops: set[Op] = field(default_factory=set, repr=False)  # that make or use it


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


@dataclass(eq=False)
class Finding(_AtSite):
    """The message and the fix mark code with backticks."""

    kind: str
    severity: Severity
    message: str
    fix: str
    site: SourceLocation = field(repr=False)
    ops: list[Op] = field(default_factory=list, repr=False)
    transfers: list[Transfer] = field(default_factory=list, repr=False)


@dataclass(eq=False, repr=False)
class PlacementReport:
    """What ran where, and what crossed the network. It is filled when the traced block ends."""

    ops: list[Op] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # worst first
    variables: list[Variable] = field(default_factory=list)  # those made or used
    unseen: list[str] = field(default_factory=list)  # what the report can't tell
    source: dict[int, str] = field(default_factory=dict)  # by line
    tasks: list[str] = field(default_factory=list)  # idle ones too
    home: str = NOTEBOOK  # the process that was traced

    def __repr__(self) -> str:
        counts = (len(self.ops), "op"), (len(self.transfers), "transfer"), (len(self.findings), "finding")
        return f"<placement report: {', '.join(plural(*count) for count in counts)}>"

    def __str__(self) -> str:
        from .text import report_text

        return report_text(self)
