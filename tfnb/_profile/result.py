"""A finished profile, as data, as text and as a file for Perfetto."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error
from .._util import duration_text, group_by, size_text, table_text
from .findings import ProfileFinding, TableUse, profile_findings
from .links import LinkUse
from .spans import CALL, KINDS, Span, TaskTime, TaskTracks
from .step import Step

LINK_HEADINGS = ["link", "sent", "load", "received", "load"]

_QUIET_LINK = 10_000  # bytes
_TEXT_COLUMNS = 40
_MARKS = "#=."  # one for each of KINDS
_ORDER = (CALL, *KINDS)  # of a task's tracks in Perfetto
_TRACKS_A_KIND = 100_000


class Profile:
    """A timeline of what the notebook and the tasks did. It is empty until its ``with`` block ends.

    `tasks` has each one's seconds of ``compute``, ``transfer``, ``waiting`` and ``other``, its top ``ops`` and its
    ``waits``. `spans` is the timeline, `links` has each one's traffic, `findings` names stragglers and bottlenecks, and
    `notes` has the caveats.
    """

    __module__ = "tfnb"

    def __init__(self) -> None:
        self.seconds = 0.0
        self.tasks: dict[str, TaskTime] = {}
        self.spans: list[Span] = []
        self.links: dict[str, LinkUse] = {}
        self.findings: list[ProfileFinding] = []
        self.notes: list[str] = []
        self._tracks: dict[str, TaskTracks] = {}
        self._step: Step | Error = Error("This profile is still recording.", "Forecast after its `with` block.")

    def _fill(
        self, tasks: Sequence[str], spans: list[Span], seconds: float, notes: list[str], tables: Sequence[TableUse]
    ) -> None:
        by_task = group_by(spans, lambda span: span.task)
        self._tracks = {task: TaskTracks(by_task.get(task, [])) for task in tasks}
        self.seconds, self.spans, self.notes = seconds, spans, notes
        self.tasks = {task: tracks.time_within(0, seconds) for task, tracks in self._tracks.items()}
        self.findings = profile_findings(spans, self.tasks, seconds, self.links, tables)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline as JSON that Perfetto (https://ui.perfetto.dev) opens."""
        if not self.tasks:
            raise Error("This profile is still recording.", "Save it after its `with` block.")
        try:
            Path(path).expanduser().write_bytes(perfetto_json(self))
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
            rows.append([task, *shares, f"|{self._text_timeline(task)}|", ops])
        links = table_text([LINK_HEADINGS, *link_rows(self)], "<>>>>") if link_rows(self) else []
        remarks = [*(finding.message for finding in self.findings), *self.notes]
        return "\n".join([f"Profile of {duration_text(self.seconds)}", *table_text(rows, "<>>><<"), *links, *remarks])

    def _text_timeline(self, task: str) -> str:
        """A task's timeline as text: each character is the main kind, or a space if ops took under a quarter."""
        edges = np.linspace(0, self.seconds, _TEXT_COLUMNS + 1)
        columns = np.array([self._tracks[task].work.seconds_between(kind, edges) for kind in KINDS]).T
        return "".join(_MARKS[column.argmax()] if column.sum() > edges[1] / 4 else " " for column in columns)


def link_rows(profile: Profile) -> list[list[str]]:
    """The text of each link that carried more than a few messages: its bytes, and its share or else its speed."""

    def cells(nbytes: int, share: float | None) -> list[str]:
        return [size_text(nbytes), f"{size_text(nbytes / profile.seconds)}/s" if share is None else f"{share:.0%}"]

    return [
        [task, *cells(link.sent, link.sent_share), *cells(link.received, link.received_share)]
        for task, link in profile.links.items()
        if link.sent + link.received > _QUIET_LINK
    ]


def perfetto_json(profile: Profile) -> bytes:
    """The timeline in the Trace Event format, which Perfetto and chrome://tracing open. Each task is a process."""
    processes = {task: number for number, task in enumerate(profile.tasks, 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": number, "args": {"name": task}} for task, number in processes.items()
    ]
    # Slices on one track must not cross, so each kind gets as many tracks as it needs.
    tracks: dict[tuple[str, str], list[float]] = {}  # when each is free again
    for span in profile.spans:
        ends = tracks.setdefault((span.task, span.kind), [])
        track = next((number for number, end in enumerate(ends) if end <= span.start), len(ends))
        process = processes[span.task]
        # Perfetto takes a thread's number for unique across processes.
        place = {"pid": process, "tid": (process * len(_ORDER) + _ORDER.index(span.kind)) * _TRACKS_A_KIND + track}
        if track == len(ends):
            ends.append(0)
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": span.kind}})
        ends[track] = span.end
        times = {"ts": round(span.start * 1e6, 3), "dur": round(span.seconds * 1e6, 3)}
        details = {"op": span.op, "name": span.name, **({} if span.nbytes is None else {"bytes": span.nbytes})}
        events.append({"ph": "X", "name": span.label, "cat": span.kind, **place, **times, "args": details})
    return json.dumps({"traceEvents": events}, separators=(",", ":")).encode()
