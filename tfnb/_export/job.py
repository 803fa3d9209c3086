"""What a scheduler must know of an exported program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._spec.shape import Shape

PROGRAM = "train.py"
REQUIREMENTS = "requirements.txt"


@dataclass(frozen=True)
class Job:
    """A job: one process of the program for each task of `shape`.

    With `has_coordinator`, the chief runs the notebook's code, and the other tasks serve it. Without, all tasks train.
    The fields from `threads` to `python` are the options of ``%tfcluster start``.
    """

    name: str  # the notebook's, which may be any text
    shape: Shape
    has_coordinator: bool
    threads: int | None = None
    gpus: int | None = None  # for each task that trains
    slurm: Mapping[str, str | int] = field(default_factory=dict)
    setup: Sequence[str] = ()
    python: str | None = None
    image: str | None = None
    files: Sequence[str] = ()  # the user's own that come along with the program

    @property
    def title(self) -> str:
        """The name on one line, with a space for each character that can't be printed."""
        return "".join(each if each.isprintable() else " " for each in self.name).strip() or "train"

    @property
    def training_jobs(self) -> list[str]:
        """The jobs whose tasks train, and so get GPUs."""
        return ["worker"] if self.has_coordinator else ["chief", "worker"]
