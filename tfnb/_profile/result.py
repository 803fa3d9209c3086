"""A finished profile."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._errors import Error
from .._util.text import duration_text, table_text
from . import perfetto
from .findings import Finding, findings_of
from .lanes import Lane, TaskTime
from .spans import KINDS, Span

_TEXT_COLUMNS = 40
_MARKS = "#=."  # one for each of KINDS


class Profile:
    """What the notebook and the tasks did. It is empty until its ``with`` block ends.

    `tasks` has each one's seconds of ``compute``, ``transfer``, ``waiting`` and ``other``, its top ``ops`` and its
    ``waits``. `spans` is the timeline, `findings` names stragglers and bottlenecks, and `notes` has the caveats.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.tasks: dict[str, TaskTime] = {}
        self.spans: list[Span] = []
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self._lanes: dict[str, Lane] = {}

    def _fill(self, tasks: Sequence[str], spans: list[Span], seconds: float, notes: list[str]) -> None:
        by_task: dict[str, list[Span]] = {task: [] for task in tasks}
        for span in spans:
            by_task[span.task].append(span)
        self._lanes = {task: Lane(own) for task, own in by_task.items()}
        self.seconds, self.spans, self.notes = seconds, spans, notes
        self.tasks = {task: lane.time_within(0, seconds) for task, lane in self._lanes.items()}
        self.findings = findings_of(spans, self.tasks, seconds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline as JSON that Perfetto (https://ui.perfetto.dev) opens."""
        if not self.tasks:
            raise Error("This profile is still recording.", "Save it after its `with` block.")
        try:
            Path(path).expanduser().write_bytes(perfetto.export(list(self.tasks), self.spans))
        except OSError as error:
            raise Error(f"The profile can't be saved as {path}: {error.strerror}.", "Give another path.") from None

    def __repr__(self) -> str:
        if not self.tasks:
            return "<Profile, still recording>"
        key = "  ".join(f"{mark} {kind}" for mark, kind in zip(_MARKS, KINDS, strict=True))
        rows = [["task", *KINDS, f" {key}", "top ops"]]
        for task, time in self.tasks.items():
            shares = [f"{getattr(time, kind) / self.seconds:.0%}" for kind in KINDS]
            ops = ", ".join(f"{total.op} {duration_text(total.seconds)}" for total in time.ops[:2])
            rows.append([task, *shares, f"|{self._strip(task)}|", ops])
        remarks = [*(finding.message for finding in self.findings), *self.notes]
        return "\n".join([f"Profile of {duration_text(self.seconds)}", *table_text(rows, "<>>><<"), *remarks])

    def _strip(self, task: str) -> str:
        """Each character is the kind that took most of its time, or a space if ops took under a quarter."""
        edges = np.linspace(0, self.seconds, _TEXT_COLUMNS + 1)
        columns = np.array([self._lanes[task].work.seconds_between(kind, edges) for kind in KINDS]).T
        return "".join(_MARKS[column.argmax()] if column.sum() > edges[1] / 4 else " " for column in columns)
