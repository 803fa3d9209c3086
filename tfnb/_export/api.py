"""``tfnb.export``."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._errors import Error
from .._spec.shape import Shape
from . import folder as folders, kubernetes, notebook as notebooks, requirements, slurm
from .job import PROGRAM
from .notebook import Report
from .translation import translate

_LABELS = {folders.KEPT: "Kept yours:"}


@dataclass(frozen=True, repr=False)
class Export:
    """What `export` did.

    `files` says of each, by its path in `folder`, whether it was ``written``, ``unchanged``, ``kept`` with the user's
    edits, or ``removed`` because the job no longer has it. `notes` are the ways in which the job differs.
    """

    __module__ = "tfnb"

    folder: Path
    shape: Mapping[str, int]
    files: Mapping[str, str]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [f"A job of {Shape(self.shape)} is in {self.folder}"]
        lines += [f"  {_LABELS.get(it, f'{it.capitalize()}:'):11} {name}" for name, it in self.files.items()]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def export(
    notebook: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    shape: int | str | Mapping[str, int] | None = None,
    image: str | None = None,
) -> Export:
    """Writes a saved notebook into `folder` as a program, ``train.py``, with the files for Slurm and Kubernetes.

    The notebook is not run. `shape` is the job's, as in ``"8 2"``, if that is not the notebook's; `image` is the name
    of the container's image. What can't be translated raises an `Error`, and so does an edited file that would be
    overwritten. Nothing is written then.
    """
    path, target, report = Path(notebook).expanduser(), Path(folder).expanduser(), Report()
    if isinstance(shape, str):
        shape = Shape.parse(shape, "--shape ").jobs
    wanted = None if shape is None else Shape.from_arguments(shape, 0)
    translation = translate(notebooks.read(path), path.name, path.parent, wanted, report)
    job = dataclasses.replace(translation.job, image=image)
    texts = {PROGRAM: translation.text, **slurm.files(job), **kubernetes.files(job)}
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    files |= requirements.files(translation.installed, bool(job.gpus), report)
    if twice := sorted(files.keys() & translation.files.keys()):
        raise Error(f"The notebook has a file of its own named {twice[0]}, as the export has.", "Rename yours.")
    return Export(target, job.shape.jobs, folders.write(files | translation.files, target), tuple(report.notes))
