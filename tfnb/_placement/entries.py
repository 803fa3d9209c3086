"""The entries of a placement report: ops, transfers, variables and findings, and where they are in the code."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

NOT_ATTRIBUTED = "not attributed"  # the `what` of bytes that were measured, and that no traced op explains


class DefinitionLine(NamedTuple):
    """A line of the user's code outside the traced cell, such as in a function that the cell called."""

    file: str
    line: int
    function: str
    text: str

    def __repr__(self) -> str:
        return "Definition(file={!r}, line={!r}, function={!r}, text={!r})".format(*self)


class SourceLocation(NamedTuple):
    """Where in the user's code something happened."""

    line: int | None = None  # of the traced cell
    definition: DefinitionLine | None = None  # the line that it led to

    def __repr__(self) -> str:
        return f"Site(line={self.line!r}, definition={self.definition!r})"


class _Located:
    """The base of the report's entries that have a source location."""

    site: SourceLocation

    @property
    def line(self) -> int | None:
        """The line's number: in a cell, the magic is line 1; in a script, it counts from the top of the file."""
        return self.site.line


@dataclass(frozen=True)
class Variable:
    """A description of a TensorFlow variable, without its value. It is `lost` if it ended with its task."""

    __module__ = "tfnb"

    name: str
    task: str
    shape: tuple[int | None, ...] | None
    dtype: str
    nbytes: int | None  # None if they depend on the contents
    lost: bool = False


class Certainty(StrEnum):
    """How far a count or a size can be trusted."""

    EXACT = "exact"
    AT_MOST = "at most"  # in a branch, or perhaps copied before
    EACH_ITERATION = "each iteration"  # in a loop of a graph, whose length only the run decides
    ESTIMATED = "estimated"  # from the first calls of its function


class Reason(StrEnum):
    """The reason why an op is not on the device that was asked for."""

    NO_SUCH_DEVICE = "no such device"
    WITH_VARIABLE = "stays with its variable"
    COMPILED = "compiled by XLA"
    MOVED = "moved by TensorFlow"


@dataclass(eq=False)
class Op(_Located):
    """An op of one line of code: where it was asked to run, where it ran, and how often."""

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
class Transfer(_Located):
    """Data that one line of code sent from one task to another, summed over the times that it did."""

    source: str
    destination: str
    what: str  # a variable's name, or what made the tensor
    site: SourceLocation = field(repr=False)
    certainty: Certainty = Certainty.EXACT
    nbytes: int | None = 0  # in all; None if they depend on the data
    count: int = 0
    ops: set[Op] = field(default_factory=set, repr=False)  # that make or use it
    variable: str | None = None  # whose value, rows, gradient or update it is
    layer: str | None = None  # the Keras layer of that variable
    in_steps: int = field(default=0, repr=False)  # the bytes that the report's steps moved


class Traffic(NamedTuple):
    """Bytes between tasks: in all, and for one step if the report has steps."""

    nbytes: int
    per_step: float | None


class Severity(StrEnum):
    """How serious a finding is."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


@dataclass(eq=False)
class PlacementFinding(_Located):
    """A problem with a placement, and its fix. The message and the fix mark code with backticks."""

    kind: str
    severity: Severity
    message: str
    fix: str
    site: SourceLocation
    ops: list[Op] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    saving: str = ""  # what following the fix saves
    saves: int = 0  # the figure in that sentence
    _omitted: tuple[tuple[str, str], ...] = ()  # each "a, b and 15 more" that its text may hold, with the rest

    def __repr__(self) -> str:
        return f"Finding(kind={self.kind!r}, severity={self.severity!r}, message={self.message!r}, fix={self.fix!r})"


def total_bytes(transfers: Iterable[Transfer]) -> int:
    return sum(transfer.nbytes or 0 for transfer in transfers)
