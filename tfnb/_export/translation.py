"""From a notebook's cells to a program, its local modules, and its job."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import Error
from .._spec.names import COLLECTIVE_JOBS, abbreviate
from .._spec.shape import Shape
from . import all_reduce, calls, coordinator
from .cluster import CLUSTER
from .job import Job
from .modules import Modules
from .notebook import SKIP_TAG, Place, Report, cells_of
from .reader import Reader
from .statements import Copy, Statement, parse, statements_in
from .syntax import Imports, calls_in, last_name, text_of
from .values import shows_value


@dataclass(frozen=True)
class Translation:
    """A notebook as a program."""

    text: str
    job: Job
    files: dict[str, bytes]  # local modules, and those of %%writefile
    installed: set[str]  # the dotted names of the other modules that it imports


def translate(notebook: Any, name: str, folder: Path, shape: Shape | None, report: Report) -> Translation:
    """`notebook` is as its JSON reads, `folder` the one that it lies in, and `shape` the job's, if not its own."""
    reader = Reader(report, shape)
    for cell in cells_of(notebook, name):
        reader.read(cell)
    if not (start := reader.cluster.start):
        report.raise_refusals(name)
        raise Error(
            f"{name!r} starts no cluster, so the export can't tell what job to make.",
            "Add a cell such as `%tfcluster start 2 1`, or export with: --shape 2 1",
        )
    statements = statements_in(reader.steps)
    task_cells = sorted({it.place.source for it in reader.steps if isinstance(it, Copy) or getattr(it, "on", None)})
    for place in _uses_as_client(statements, reader.imports) if task_cells else ():
        report.refuse(
            place,
            "Here the notebook runs ops on the tasks, but it also has task cells, pushes or pulls, in the cells "
            f"{', '.join(map(str, task_cells))}. A job does one or the other.",
            f"Give the cells of one kind the tag {SKIP_TAG}, or split the notebook.",
        )
    calls.translate(reader, report, has_coordinator=not task_cells)
    _print_last_values(statements)
    modules = Modules(folder, reader.files, report)
    modules.add(statements, reader.imports)
    program = (all_reduce if task_cells else coordinator).program_of(reader, start, modules.trees, report)
    report.raise_refusals(name)
    modules.note_data(statements)
    if any(next(calls_in(statement.tree, "show"), None) for statement in statements):
        report.note("A job has nowhere to show a figure. To keep one, call savefig.")

    job = Job(
        name=Path(name).stem,
        shape=_job_shape(shape, start.shape, not task_cells, reader.cluster.needs),
        has_coordinator=not task_cells,
        threads=start.options.threads,
        gpus=start.options.gpus,
        slurm=start.slurm,
        setup=start.setup,
        python=start.python,
        files=sorted(modules.files),
    )
    text = program.text(name, job.shape, modules.trees)
    added = {*Imports([parse(text)]).names.values()} & {"tfnb"} | (
        {"tf_keras"} if start.options.legacy_keras else set()
    )
    return Translation(text, job, modules.files, modules.installed | added)


def _uses_as_client(statements: Sequence[Statement], imports: Imports) -> Iterator[Place]:
    own = [statement for statement in statements if not statement.on]
    names_jobs = any("job:" in (text_of(node) or "") for statement in own for node in statement.nodes())
    for statement in own:
        if "job:" in statement.scope or CLUSTER in statement.scope:
            place = statement.place
            yield Place(place.source, next(n for n, it in enumerate(place.lines, 1) if "%%tfdevice" in it), place.lines)
        for call in calls_in(statement.tree):
            name, device = imports.dotted(call.func), text_of(call.args[0]) if call.args else None
            is_remote = name == "tensorflow.device" and (names_jobs if device is None else "job:" in device)
            if is_remote or name == "tfnb.device" or last_name(call) in ("resolver", "ParameterServerStrategy"):
                yield statement.place_of(call)


def _print_last_values(statements: Sequence[Statement]) -> None:
    """Prints what the notebook showed under a cell, where that surely is something."""
    for statement in {statement.place.source: statement for statement in statements}.values():
        node = statement.tree.body[-1]
        is_silenced = statement.text.partition("  #")[0].rstrip().endswith(";")
        if isinstance(node, ast.Expr) and shows_value(node.value) and not is_silenced:
            statement.edit({node: f"print({statement.text_of(node)})"})


def _job_shape(given: Shape | None, own: Shape, has_coordinator: bool, needs: set[str]) -> Shape:
    jobs = dict((given or own).jobs)
    if has_coordinator:
        jobs = {"chief": 1} | jobs
    elif given and (others := [job for job in jobs if job not in COLLECTIVE_JOBS]):
        raise Error(
            f"The shape has the job {others[0]}, but task cells run under all-reduce, which has only workers.",
            "Give the number of workers, as in: --shape 4",
        )
    else:
        jobs = {job: count for job, count in jobs.items() if job in COLLECTIVE_JOBS}
    if jobs.get("chief", 1) > 1:
        raise Error(f"The shape has {jobs['chief']} chiefs, and a job has one.", "Make the others workers.")
    shape = Shape.of(jobs)
    if missing := sorted(needs - set(shape.names)):
        raise Error(f"The notebook needs {abbreviate(missing)}, which the shape {shape} lacks.", "Give a larger shape.")
    return shape
