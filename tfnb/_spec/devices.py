"""Device strings: task names and TensorFlow's own spellings, whole or partial."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .._errors import Error
from .names import JOB_PATTERN, NOTEBOOK, NOTEBOOK_JOB

_SYNTAX = "Name a device as in: ps:0, ps, /job:worker/task:1, /job:ps/task:0/device:CPU:0, /cpu:0"
_NUMBER = r"[0-9]{1,9}"
_PARTS = [
    re.compile(rf"job:(?P<job>{JOB_PATTERN})"),
    re.compile(rf"replica:(?P<replica>{_NUMBER})"),
    re.compile(rf"task:(?P<task>{_NUMBER})"),
    re.compile(rf"device:(?P<kind>[A-Za-z_]+)(?::(?:(?P<index>{_NUMBER})|\*))?"),
    re.compile(rf"(?P<kind>(?i:cpu|gpu|tpu))(?::(?:(?P<index>{_NUMBER})|\*))?"),
]
_TASK_NAME = re.compile(rf"(?P<job>{JOB_PATTERN})(?::(?P<task>{_NUMBER}))?")


@dataclass(frozen=True)
class Device:
    """A device, with None for whatever its string leaves open."""

    job: str | None = None
    task: int | None = None
    kind: str | None = None
    index: int | None = None

    @classmethod
    def parse(cls, text: str, jobs: frozenset[str] = frozenset()) -> Device:
        """`jobs` settles what ``gpu:0`` means in a cluster with a job named gpu."""
        parts = [part for part in text.strip().split("/") if part]
        if not parts:
            raise Error("No device was named.", _SYNTAX)
        fields: dict[str, str] = {}
        for position, part in enumerate(parts):
            patterns = list(_PARTS)
            if position == 0 and not text.strip().startswith("/"):
                patterns.insert(0 if part.partition(":")[0] in jobs else len(patterns), _TASK_NAME)
            match = next(filter(None, (pattern.fullmatch(part) for pattern in patterns)), None)
            found = {key: value for key, value in match.groupdict().items() if value} if match else {}
            if not found or found.keys() & fields.keys():
                raise Error(f"{text.strip()!r} is not a device.", _SYNTAX)
            fields |= found
        if int(fields.get("replica", 0)):
            raise Error(f"{text.strip()!r} does not exist: every task is in replica 0.", _SYNTAX)
        return cls(
            job=NOTEBOOK_JOB if fields.get("job") == NOTEBOOK else fields.get("job"),
            task=int(fields["task"]) if "task" in fields else None,
            kind=fields["kind"].upper() if "kind" in fields else None,
            index=int(fields["index"]) if "index" in fields else None,
        )

    def __str__(self) -> str:
        job = f"/job:{self.job}" if self.job else ""
        task = f"/task:{self.task}" if self.task is not None else ""
        device = f"/device:{self.kind}:{'*' if self.index is None else self.index}" if self.kind else ""
        return job + task + device
