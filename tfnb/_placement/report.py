"""The placement report, which can be pickled, and the summaries that its text and its HTML share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._spec.names import NOTEBOOK
from .._util import group_by, listing, plural, size_text, table_text
from .entries import NOT_ATTRIBUTED, Op, PlacementFinding, Traffic, Transfer, Variable, total_bytes
from .text import bytes_text, heavy_arrows, lines_text, location_text, payload_text

_MOST_LINES = 20  # of transfers, in the text
_MOST_SUMS = 6
_FEWEST_VARIABLES = 3  # for a breakdown of a report with no steps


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
        for rows, _ in breakdowns(self):
            lines += ["", *table_text(rows, "<>>"[: len(rows[0])])]
        lines += ["", measured_text(self)] if measured_text(self) else []
        lines += [f"Not seen: {note}" for note in self.unseen]
        return "\n".join(lines).rstrip()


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


def breakdowns(report: PlacementReport) -> list[tuple[list[list[str]], list[list[str]]]]:
    """The tables of bytes by layer, variable and line. A small report has none.

    Each has its headings and rows, and then the rows that its last one sums up, if it does.
    """
    if not report.steps and len(report.by_variable) < _FEWEST_VARIABLES:
        return []
    tables, columns = [], 3 if report.steps else 2

    def cells(rows: Sequence[tuple[str, Traffic]]) -> list[list[str]]:
        return [[name, size_text(it.nbytes), size_text(it.per_step or 0)][:columns] for name, it in rows]

    for heading, sums in (("layer", report.by_layer), ("variable", report.by_variable), ("line", report.by_line)):
        rows = list(sums.items())
        if rest := rows[_MOST_SUMS - 1 :] if len(rows) > _MOST_SUMS else []:
            others = Traffic(sum(each.nbytes for _, each in rest), sum(each.per_step or 0 for _, each in rest))
            rows[_MOST_SUMS - 1 :] = [(f"{len(rest):,} more", others)]
        if rows:
            tables.append(([[f"By {heading}", "In all", "A step"][:columns], *cells(rows)], cells(rest)))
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
