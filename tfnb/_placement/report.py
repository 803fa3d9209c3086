"""The placement report: plain data that can be pickled, and its wording, which the HTML view shares."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, TypeVar

from .._errors import Error
from .._spec.names import NOTEBOOK, NOTEBOOK_JOB, Device
from .._util import group_by, listing, plural, size_text, table_text

T = TypeVar("T")

NOT_ATTRIBUTED = "not attributed"  # the `what` of bytes that were measured, and that no traced op explains

_MOST_LINES = 20  # of transfers, in the text
_MOST_PAIRS = 40
_LIGHT_SHARE = 0.1  # of the mean arrow
_MOST_SUMS = 6
_FEWEST_VARIABLES = 3  # for a breakdown of a report with no steps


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

    def __repr__(self) -> str:
        return f"Finding(kind={self.kind!r}, severity={self.severity!r}, message={self.message!r}, fix={self.fix!r})"


@dataclass(eq=False, repr=False)
class PlacementReport:
    """The report of what ran where, and what crossed the network. It is filled when the traced block ends."""

    __module__ = "tfnb"

    ops: list[Op] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    findings: list[PlacementFinding] = field(default_factory=list)  # worst first
    variables: list[Variable] = field(default_factory=list)  # those made or used
    unseen: list[str] = field(default_factory=list)  # what the report can't tell
    source: dict[int, str] = field(default_factory=dict)  # by line
    tasks: list[str] = field(default_factory=list)  # idle ones too
    home: str = NOTEBOOK  # the process that was traced
    steps: int | None = None  # of training, or else the calls of the function that moved most
    measured: dict[tuple[str, str], int] | None = None  # bytes by source and destination, if traffic is measured

    @property
    def total(self) -> Traffic:
        return self._traffic(self.transfers)

    @property
    def by_variable(self) -> dict[str, Traffic]:
        """Each variable's traffic, the heaviest first."""
        return self._traffic_by(lambda transfer: transfer.variable)

    @property
    def by_layer(self) -> dict[str, Traffic]:
        """The traffic of each Keras layer's weights and their slots, the heaviest first."""
        return self._traffic_by(lambda transfer: transfer.layer)

    @property
    def by_line(self) -> dict[str, Traffic]:
        """The traffic of each line of the user's code, the heaviest first."""
        return self._traffic_by(lambda transfer: location_text(transfer.site) if any(transfer.site) else None)

    def _traffic_by(self, key: Callable[[Transfer], str | None]) -> dict[str, Traffic]:
        sums = {name: self._traffic(group) for name, group in group_by(self.transfers, key).items() if name}
        return dict(sorted(sums.items(), key=lambda item: (-item[1].nbytes, item[0])))

    def _traffic(self, transfers: Sequence[Transfer]) -> Traffic:
        in_steps = sum(transfer.in_steps for transfer in transfers)
        return Traffic(total_bytes(transfers), in_steps / self.steps if self.steps else None)

    def __repr__(self) -> str:
        counts = (len(self.ops), "op"), (len(self.transfers), "transfer"), (len(self.findings), "finding")
        return f"<placement report: {', '.join(plural(*count) for count in counts)}>"

    def __str__(self) -> str:
        lines = [f"Placement: {headline(self)}"]
        for finding in self.findings:
            lines += ["", f"{finding.severity.upper()} {finding.kind}, {location_text(finding.site)}"]
            lines += [f"  {finding.message}", f"  Fix: {finding.fix}"]
            lines += [f"  Saves: {finding.saving}"] if finding.saving else []
        lines.append("")
        for task in self.tasks:
            types = Counter(op.type for op in self.ops if op.task == task)
            names = [variable.name for variable in self.variables if variable.task == task]
            parts = [f"ran {listing(sorted(types, key=lambda kind: (-types[kind], kind)), most=6)}"] if types else []
            parts += [f"holds {listing(names, most=6)}"] if names else []
            lines += [f"{task} {'; '.join(parts)}"] if parts else []
        groups, left_out = heavy_arrows(self.transfers, _MOST_LINES)
        for group in groups:
            where = f" ({where})" if (where := lines_text(group)) else ""
            lines.append(
                f"{group[0].source} → {group[0].destination}: {bytes_text(group)}, {payload_text(group)}{where}"
            )
        lines += [left_out] if left_out else []
        for rows in breakdowns(self):
            lines += ["", *table_text(rows, "<>>"[: len(rows[0])])]
        lines += ["", measured_text(self)] if measured_text(self) else []
        lines += [f"Not seen: {note}" for note in self.unseen]
        return "\n".join(lines).rstrip()


def total_bytes(transfers: Iterable[Transfer]) -> int:
    return sum(transfer.nbytes or 0 for transfer in transfers)


@functools.lru_cache(maxsize=1024)
def device_text(device: str, home: str = NOTEBOOK, whole: bool = False) -> str:
    """A device's short name, as in ``worker:1 GPU:0``; ``CPU:0`` shows only if `whole`. `home` is this process."""
    try:
        parts = Device.parse(device)
    except Error:
        return device
    if parts.job != NOTEBOOK_JOB and (parts.job is None) != (parts.task is None):
        return device  # only TensorFlow's spelling shows that a part is left open
    task = home if parts.job == NOTEBOOK_JOB else f"{parts.job}:{parts.task}" if parts.job else ""
    unit = f"{parts.kind}:{'*' if parts.index is None else parts.index}" if parts.kind else ""
    return task if task and unit == "CPU:0" and not whole else f"{task} {unit}".strip()


def devices_text(devices: list[str]) -> str:
    return listing([f"`{device.replace('/replica:0', '')}`" for device in devices], most=24)


def definition_text(definition: DefinitionLine) -> str:
    is_a_cell = "ipykernel_" in definition.file or definition.file.startswith("<")
    where = "an earlier cell" if is_a_cell else Path(definition.file).name
    return where if definition.function.startswith("<") else f"{definition.function}() in {where}"


def location_text(location: SourceLocation) -> str:
    here = f"line {location.line}" if location.line else ""
    there = f"line {location.definition.line} of {definition_text(location.definition)}" if location.definition else ""
    return " → ".join(filter(None, [here, there])) or "no line"


def bytes_text(transfers: Sequence[Transfer]) -> str:
    """The transfers' total size, marked wherever it is not exact."""
    known = [transfer.nbytes for transfer in transfers if transfer.nbytes is not None]
    if not known:
        return "unknown size"
    certainties = {transfer.certainty for transfer in transfers}
    size = size_text(sum(known))
    if certainties == {Certainty.EACH_ITERATION}:
        size += "/iteration"
    elif Certainty.EACH_ITERATION in certainties:
        size += " + loops"
    elif Certainty.AT_MOST in certainties:
        size = f"≤ {size}"
    elif Certainty.ESTIMATED in certainties:
        size = f"≈ {size}"
    return size if len(known) == len(transfers) else f"{size} + unknown"


def payload_text(transfers: Sequence[Transfer]) -> str:
    """What the transfers carried, the biggest first, and how often it crossed."""
    ordered = sorted(transfers, key=lambda transfer: (-(transfer.nbytes or 0), len(transfer.what)))
    what = listing(list(dict.fromkeys(transfer.what for transfer in ordered)), most=1 if len(ordered) > 2 else 2)
    counts = {transfer.count for transfer in transfers}
    return f"{what}, {max(counts):,} times" if len(counts) == 1 and max(counts) > 1 else what


def arrows(transfers: Iterable[Transfer], most: int) -> list[list[Transfer]]:
    """Groups transfers by their two tasks, in order of lines; also by line, unless that makes over `most` groups."""
    transfers = sorted(
        transfers,
        key=lambda transfer: (transfer.line or 0, transfer.site.definition[1:] if transfer.site.definition else ()),
    )
    for detail in (2, 1, 0):
        if len({(transfer.source, transfer.destination, transfer.site[:detail]) for transfer in transfers}) <= most:
            break
    return list(
        group_by(transfers, lambda transfer: (transfer.source, transfer.destination, transfer.site[:detail])).values()
    )


def heavy_arrows(transfers: Sequence[Transfer], most: int) -> tuple[list[list[Transfer]], str]:
    """`arrows`, less the lightest if there are still too many; and the words for those that are left out."""
    groups = arrows(transfers, most)
    least = _LIGHT_SHARE * total_bytes(transfers) / len(groups) if len(groups) > most else 0
    heavy = sorted((group for group in groups if total_bytes(group) >= least), key=lambda group: -total_bytes(group))
    kept = {id(group) for group in heavy[:_MOST_PAIRS]}
    rest = [group for group in groups if id(group) not in kept]
    size = bytes_text([transfer for group in rest for transfer in group])
    words = f"and {plural(len(rest), 'lighter arrow')} ({size}), in report.transfers" if rest else ""
    if len(groups) > most:  # they are no longer by line, and workers take their turns in no fixed order
        groups.sort(key=lambda group: sorted((group[0].source, group[0].destination), reverse=True))
    return [group for group in groups if id(group) in kept], words


def lines_text(transfers: Sequence[Transfer]) -> str:
    definitions = {transfer.site.definition for transfer in transfers}
    if len(definitions) == 1 and (only := definitions.pop()) and not only.function.startswith("<"):
        return f"{only.function}() line {only.line}"
    lines = sorted({transfer.line for transfer in transfers if transfer.line})
    return f"line{'s' if len(lines) > 1 else ''} {listing(list(map(str, lines)), most=3)}" if lines else ""


def headline(report: PlacementReport) -> str:
    tasks = {op.task for op in report.ops}
    ran = f"{plural(len(report.ops), 'op')} on {plural(len(tasks), 'task')}" if tasks else "no op ran"
    is_certain = not (report.unseen or report.measured)
    crossed = "nothing crossed the network" if is_certain else "no transfer seen"
    if report.transfers:
        crossed = f"{bytes_text(report.transfers)} between tasks"
        if (per_step := report.total.per_step) and (report.steps or 0) > 1:
            crossed += f", {size_text(per_step)} in each of {report.steps:,} steps"
    return f"{ran} · {crossed} · {plural(len(report.findings), 'finding') if report.findings else 'no findings'}"


def breakdowns(report: PlacementReport) -> list[list[list[str]]]:
    """The tables of bytes by layer, variable and line, each under its headings. A small report has none."""
    if not report.steps and len(report.by_variable) < _FEWEST_VARIABLES:
        return []
    tables = []
    for heading, sums in (("layer", report.by_layer), ("variable", report.by_variable), ("line", report.by_line)):
        rows = list(sums.items())
        if len(rows) > _MOST_SUMS:
            rest = [traffic for _, traffic in rows[_MOST_SUMS - 1 :]]
            others = Traffic(sum(each.nbytes for each in rest), sum(each.per_step or 0 for each in rest))
            rows[_MOST_SUMS - 1 :] = [(f"{len(rest):,} more", others)]
        table = [[f"By {heading}", "In all", "A step"]]
        table += [[name, size_text(traffic.nbytes), size_text(traffic.per_step or 0)] for name, traffic in rows]
        tables += [[row[: 3 if report.steps else 2] for row in table]] if rows else []
    return tables


def measured_text(report: PlacementReport) -> str:
    """How the transfers compare with the measured traffic; empty if there was none."""
    if not report.measured:
        return ""
    measured = sum(report.measured.values())
    unexplained = total_bytes(transfer for transfer in report.transfers if transfer.what == NOT_ATTRIBUTED)
    explained = min(total_bytes(report.transfers), measured) - unexplained
    parts = {
        "is attributed": explained,
        "is data that no traced op explains": unexplained,
        "is no more than requests, graphs and headers take": measured - explained - unexplained,
    }
    shares = "; ".join(f"{size_text(nbytes)} {words}" for words, nbytes in parts.items() if nbytes > 0)
    return f"Measured: {size_text(measured)} crossed. Of that, {shares}."
