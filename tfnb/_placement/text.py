"""The report as plain text, and the summaries that its picture shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._util.text import listing, plural, size_text
from .report import Certainty, Definition, PlacementReport, SourceLocation, Transfer

_MOST_LINES = 20


def definition_text(definition: Definition) -> str:
    is_a_cell = "ipykernel_" in definition.file or definition.file.startswith("<")
    where = "an earlier cell" if is_a_cell else Path(definition.file).name
    return where if definition.function.startswith("<") else f"{definition.function}() in {where}"


def site_text(site: SourceLocation) -> str:
    here = f"line {site.line}" if site.line else ""
    there = f"line {site.definition.line} of {definition_text(site.definition)}" if site.definition else ""
    return " → ".join(filter(None, [here, there])) or "no line"


def bytes_text(transfers: Sequence[Transfer]) -> str:
    """Their sum, marked wherever it is not exact."""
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
    return size if len(known) == len(transfers) else f"{size} + unknown"


def cargo_text(transfers: Sequence[Transfer]) -> str:
    """The heaviest first, with how often it crossed."""
    ordered = sorted(transfers, key=lambda transfer: (-(transfer.nbytes or 0), len(transfer.what)))
    what = listing(list(dict.fromkeys(transfer.what for transfer in ordered)), most=1 if len(ordered) > 2 else 2)
    counts = {transfer.count for transfer in transfers}
    return f"{what}, {max(counts):,} times" if len(counts) == 1 and max(counts) > 1 else what


def arrows(transfers: Iterable[Transfer], most: int) -> list[list[Transfer]]:
    """Transfers between the same tasks, in order; those of different lines apart, unless that makes too many."""
    transfers = sorted(
        transfers,
        key=lambda transfer: (transfer.line or 0, transfer.site.definition[1:] if transfer.site.definition else ()),
    )
    for detail in (2, 1, 0):
        groups: dict[object, list[Transfer]] = {}
        for transfer in transfers:
            groups.setdefault((transfer.source, transfer.destination, transfer.site[:detail]), []).append(transfer)
        if len(groups) <= most:
            break
    return list(groups.values())


def lines_text(transfers: Sequence[Transfer]) -> str:
    definitions = {transfer.site.definition for transfer in transfers}
    if len(definitions) == 1 and (only := definitions.pop()) and not only.function.startswith("<"):
        return f"{only.function}() line {only.line}"
    lines = sorted({transfer.line for transfer in transfers if transfer.line})
    return f"line{'s' if len(lines) > 1 else ''} {listing(list(map(str, lines)), most=3)}" if lines else ""


def headline(report: PlacementReport) -> str:
    tasks = {op.task for op in report.ops}
    ran = f"{plural(len(report.ops), 'op')} on {plural(len(tasks), 'task')}" if tasks else "no op ran"
    nothing = "no transfer seen" if report.unseen else "nothing crossed the network"
    crossed = f"{bytes_text(report.transfers)} between tasks" if report.transfers else nothing
    return f"{ran} · {crossed} · {plural(len(report.findings), 'finding') if report.findings else 'no findings'}"


def report_text(report: PlacementReport) -> str:
    lines = [f"Placement: {headline(report)}"]
    for finding in report.findings:
        lines += ["", f"{finding.severity.upper()} {finding.kind}, {site_text(finding.site)}"]
        lines += [f"  {finding.message}", f"  Fix: {finding.fix}"]
    lines.append("")
    for task in report.tasks:
        types = Counter(op.type for op in report.ops if op.task == task)
        names = [variable.name for variable in report.variables if variable.task == task]
        parts = [f"ran {listing(sorted(types, key=lambda kind: (-types[kind], kind)), most=6)}"] if types else []
        parts += [f"holds {listing(names, most=6)}"] if names else []
        lines += [f"{task} {'; '.join(parts)}"] if parts else []
    groups = arrows(report.transfers, _MOST_LINES)
    for group in groups:
        where = f" ({where})" if (where := lines_text(group)) else ""
        lines.append(f"{group[0].source} → {group[0].destination}: {bytes_text(group)}, {cargo_text(group)}{where}")
    lines += [f"Not seen: {note}" for note in report.unseen]
    return "\n".join(lines).rstrip()
