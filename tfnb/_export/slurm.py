"""The batch script that runs an exported program on Slurm."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping

from .._errors import Error
from .._launchers import shell, slurm_options
from .._spec.options import INTER_OP_THREADS
from .._util import settings
from .job import Job
from .template import fill

SCRIPT = "train.sbatch"

# These are for a job that runs already, or for one that somebody waits for at a terminal.
_NOT_FOR_A_BATCH = (slurm_options.JOB, "bell", "no-bell", "immediate", "kill-command", "x11")
# sbatch's options with a value that salloc does not have.
_BATCH_OPTIONS = ("array", "batch", "error", "export", "export-file", "input", "open-mode", "output")
_NOTES = {
    "ntasks": "One for each task.",
    "mincpus": "For each node. Without it, Slurm fills the first node and gives the others one task each.",
    "gres": "For each node, so change it along with --nodes and --ntasks.",
    "open-mode": "A job that is requeued keeps its earlier output.",
}
_NO_MEMORY = """\
# A task needs about 1G of memory. If your site's default is less, remove one "#" from the next line.
# A site that does not track memory refuses it.
##SBATCH --mem-per-cpu=2G"""


def files(job: Job) -> dict[str, str]:
    """The text of the batch script, by its file's name."""
    setup = shell.checked_setup(list(job.setup) or None)
    script = fill(
        SCRIPT,
        login=" -l" if setup else "",  # `module` is defined in a login shell
        directives="\n".join(_directives(_options(job))),
        others=_quoted(" ".join(f"{name}={count}" for name, count in job.shape.jobs.items() if name != "worker")),
        least_workers=int("worker" in job.shape.jobs),
        trainers=_quoted(" ".join(job.training_jobs)),
        gpus="" if job.gpus is None else job.gpus,
        python=_python(settings.remote_python() if job.python is None else job.python),
        inter_op_threads=INTER_OP_THREADS,
        threads=f"export TF_NUM_INTRAOP_THREADS={job.threads}\n" if job.threads else "",
        setup="".join(f'eval {_quoted(line)} || fail "A set-up command failed."\n' for line in setup),
    )
    return {SCRIPT: script}


def _options(job: Job) -> dict[str, str]:
    """sbatch's options. The user's own win."""
    tasks = len(job.shape.names)
    given = _given(job.slurm, tasks)
    nodes = int(given.get("nodes", 1))
    tasks_a_node = math.ceil(tasks / nodes)
    # In a notebook's job each node has one Slurm task, so these two count for a node.
    if "gpus-per-task" in given:
        given.setdefault("gpus-per-node", given.pop("gpus-per-task"))
    cpus = job.threads or 1
    if "cpus-per-task" in given:
        cpus = max(1, _cpus(given.pop("cpus-per-task")) // tasks_a_node)
    elif "cpus-per-gpu" in given or ("exclusive" in given and not job.threads):
        cpus = 0  # the tasks use all that the job gets

    own = {"job-name": job.title, "ntasks": str(tasks)}
    if cpus:
        own["cpus-per-task"] = str(cpus)
    if nodes > 1:
        own |= {"nodes": str(nodes), "mincpus": str(tasks_a_node * (cpus or 1))}
    trainers = sum(job.shape.jobs.get(name, 0) for name in job.training_jobs)
    if job.gpus and trainers and not _asks_for_gpus(given):
        entries = [given.get("gres"), f"gpu:{math.ceil(trainers / nodes) * job.gpus}"]
        given["gres"] = ",".join(filter(None, entries))
    if any(name in given for name in ("gres", "gpus-per-node", "mem")):
        own["nodes"] = str(nodes)  # these were meant for that many
    return own | {"open-mode": "append"} | given


def _given(options: Mapping[str, str | int], tasks: int) -> dict[str, str]:
    """The user's options that a batch job has a use for, by their full names."""
    names = {key: slurm_options.full_name(key) for key in options}
    for name in names.values():
        if name in slurm_options.TASK_COUNTS:
            raise Error(
                f"--{name} can't go into {SCRIPT}.", "The shape sets the number of tasks. Leave the option out."
            )
        if name == "wrap":
            raise Error(f"--wrap can't go into {SCRIPT}.", "It would replace the script. Leave the option out.")
    given = slurm_options.checked({key: options[key] for key in options if names[key] not in _NOT_FOR_A_BATCH}, tasks)
    for name, value in given.items():
        if not value and (slurm_options.needs_value(name) or name in _BATCH_OPTIONS):
            raise Error(f"--{name} has no value.", f"Give one, as in: --slurm {name}=VALUE")
    return given


def _cpus(value: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", value):
        raise Error(f"cpus-per-task is {value!r}.", "Give a whole number, 1 or more.")
    return int(value)


def _asks_for_gpus(options: Mapping[str, str]) -> bool:
    in_gres = slurm_options.gpu_count(options.get("gres", ""), "gpu")
    return bool(in_gres) or any(name in options for name in slurm_options.GPUS)


def _directives(options: Mapping[str, str]) -> Iterator[str]:
    for name, value in options.items():
        if name in _NOTES:
            yield f"# {_NOTES[name]}"
        yield f"#SBATCH --{name}={_directive_value(name, value)}" if value else f"#SBATCH --{name}"
    if not any(name in options for name in slurm_options.MEMORY):
        yield _NO_MEMORY


def _directive_value(name: str, value: str) -> str:
    """The value, quoted for sbatch. It expands nothing, and a backslash escapes any character, also in quotes."""
    if not value.isprintable():
        raise Error(f"{name} is {value!r}.", "An #SBATCH line holds only printable text. Leave the rest out.")
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    # Anywhere on the line, even in quotes, either word would start another component of the job.
    escaped = re.sub(r"(?i)(het|pack)(job)", r"\1\\\2", escaped)
    return value if re.fullmatch(r"[\w.,:/=@%+-]+", escaped, re.ASCII) else f'"{escaped}"'


def _python(path: str) -> str:
    if not path or "\0" in path:
        raise Error(f"python is {path!r}.", "Give its path on the nodes, as in: --python /opt/venv/bin/python")
    return f"~/{_quoted(path[2:])}" if path.startswith("~/") else _quoted(path)


def _quoted(text: str) -> str:
    """The text, quoted for bash on one line. sbatch reads directives from later lines too, and refuses CR LF."""
    if text.isprintable():
        return shlex.quote(text)
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return f"$'{''.join(plain)}'"
