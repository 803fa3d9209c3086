"""Adds the reports of code that a traced block ran on tasks to the notebook's report."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._util import group_by
from .entries import Op, PlacementFinding, SourceLocation, Transfer
from .reconciliation import Overhead
from .report import PlacementReport


class TaskReport(NamedTuple):
    """A task's report of one request, before it is reconciled."""

    report: PlacementReport
    overhead: Overhead
    collective_transfers: list[Transfer]


def merge(report: PlacementReport, parts: Sequence[TaskReport], location: SourceLocation, is_cell: bool) -> None:
    """Adds the tasks' reports of one request, made at `location`. A task cell's lines become the notebook cell's."""

    def moved(site: SourceLocation) -> SourceLocation:
        if is_cell and site.line and location.line:
            return site._replace(line=site.line + location.line - 1)
        return SourceLocation(location.line, site.definition or location.definition)

    homes = {part.report.home for part in parts}
    for own, _, collective in parts:
        things: Iterable[Op | Transfer | PlacementFinding] = (*own.ops, *own.transfers, *own.findings)
        for thing in things:
            thing.site = moved(thing.site)
        # Both ends log a leg of a collective.
        twice = {transfer for transfer in collective if transfer.source in homes - {own.home}}
        report.transfers += [transfer for transfer in own.transfers if transfer not in twice]
        report.ops += own.ops
        report.variables += own.variables
        report.unseen += [note for note in own.unseen if note not in report.unseen]
    # Workers that run the same code have the same findings.
    findings = [finding for part in parts for finding in part.report.findings]
    for alike in group_by(findings, lambda finding: (finding.kind, finding.site)).values():
        ops = [op for finding in alike for op in finding.ops]
        transfers = [transfer for finding in alike for transfer in finding.transfers]
        report.findings.append(dataclasses.replace(alike[0], ops=ops, transfers=transfers))
    # The tasks take each step of all-reduce together.
    if steps := max((part.report.steps or 0 for part in parts), default=0):
        report.steps = (report.steps or 0) + steps
