"""The rules that find what is wrong with a placement, and say how to fix it. docs/placement.md describes each."""

from ..entries import PlacementFinding, Severity
from ..tracelog import TraceLog
from . import devices, training, transfers


def placement_findings(trace: TraceLog) -> list[PlacementFinding]:
    weighed = [pair for module in (devices, transfers, training) for rule in module.RULES for pair in rule(trace)]
    weighed.sort(key=lambda pair: (pair[1].severity is Severity.NOTE, -pair[0]))
    return [finding for _, finding in weighed]
