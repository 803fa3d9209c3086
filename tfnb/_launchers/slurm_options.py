"""The user's options for Slurm, under their full names, from ``tfnb.start`` and from the environment."""

import re
from collections.abc import Mapping
from typing import Any

from .._errors import Error
from .._util import plural

JOB = "jobid"  # srun's option, and not salloc's: use a job that runs already
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
GPUS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
TASK_COUNTS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-tres")

# salloc's, in Slurm 22.05. Any other name, such as a plugin's, is passed on as it is.
_NAMES = re.findall(
    r"\S+",
    """
    account acctg-freq bb bbf begin bell chdir cluster cluster-constraint clusters comment constraint container
    contiguous core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency
    distribution exclude exclusive extra-node-info get-user-env gid gpu-bind gpu-freq gpus gpus-per-node
    gpus-per-socket gpus-per-task gres gres-flags help hint hold immediate job-name kill-command licenses mail-type
    mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nice no-bell no-kill no-shell nodefile
    nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres overcommit
    oversubscribe partition power prefer priority profile qos quiet reboot reservation signal sockets-per-node
    spread-job switches tasks-per-node thread-spec threads-per-core time time-min tmp uid usage use-min-nodes verbose
    version wait-all-nodes wckey x11
    """,
)
# Those of them that may stand without a value.
_SWITCHES = re.findall(
    r"\S+",
    """
    bell contiguous exclusive get-user-env help hold immediate kill-command nice no-bell no-kill no-shell overcommit
    oversubscribe quiet reboot spread-job usage use-min-nodes verbose version x11
    """,
)
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}
_REFUSED = {
    **dict.fromkeys(TASK_COUNTS, "It runs one process a node."),
    "no-shell": "It gives that itself.",
    "quiet": "It reads the job's number from what salloc says.",
    **dict.fromkeys(["help", "usage", "version"], "With that, salloc asks for no job."),
}
# The variables that salloc reads, as far as tfnb's own request depends on them. A later one wins, as in salloc.
_VARIABLES = {
    "SALLOC_CLUSTERS": "clusters",
    "SLURM_CLUSTERS": "clusters",
    "SALLOC_MEM_PER_NODE": "mem",
    **{
        f"SALLOC_{name.upper().replace('-', '_')}": name
        for name in (*MEMORY[1:], *GPUS, "gres", "cpus-per-gpu", "exclusive", "partition")
    },
}
_UNITS = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}


def checked(setting: Any, tasks: int) -> dict[str, str]:
    """The options by their full names, with "" for one that has no value. Raises if one is bad."""
    if not isinstance(setting, Mapping):
        raise Error(f"slurm is {setting!r}.", 'Give a dict, as in: slurm={"partition": "gpu", "time": "1:00:00"}')
    options: dict[str, str] = {}
    for key, value in setting.items():
        name = full_name(key)
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or not isinstance(value, str | int) or "\0" in str(value):
            raise Error(f"{key}={value!r} is not an option of Slurm.", "Give a long option, as in: --slurm qos=high")
        if name in _REFUSED:
            raise Error(f"tfnb can't pass --{name} on to Slurm.", f"{_REFUSED[name]} Leave the option out.")
        if value is not False:
            options[name] = "" if value is True else str(value)
    nodes = options.get("nodes", "1")
    if not re.fullmatch(r"[0-9]{1,9}", nodes) or not 1 <= int(nodes) <= tasks:
        raise Error(f"nodes is {nodes!r}, for {plural(tasks, 'task')}.", f"Give a whole number from 1 to {tasks}.")
    if not options.get("clusters", "unset").strip(", "):
        raise Error("No cluster is named.", "Give its name, as in: --slurm clusters=west")
    _check_memory(options)
    _check_job(options)
    return options


def full_name(key: Any) -> str:
    """The option that a key stands for. salloc takes the start of a name for the whole."""
    name = str(key).removeprefix("--").replace("_", "-")
    matches = sorted(known for known in _NAMES if known.startswith(name))
    if len(name) > 1 and matches and all(match.startswith(matches[0]) for match in matches):
        name = matches[0]
    return _ALIASES.get(name, name)


def needs_value(name: str) -> bool:
    """Whether the option is known to need a value. Without one, Slurm would take the next option for it."""
    return name in _NAMES and name not in _SWITCHES


def _check_memory(options: Mapping[str, str]) -> None:
    given = [name for name in MEMORY if name in options]
    if len(given) > 1:
        raise Error(f"Both {given[0]} and {given[1]} are given.", "Slurm takes only one. Leave the other out.")
    for name in given:
        if megabytes(options[name]) is None:
            raise Error(f"{name} is {options[name]!r}.", "Give a whole number and a unit, as in: 8G or 1500M")


def _check_job(options: Mapping[str, str]) -> None:
    if JOB not in options:
        return
    if not re.fullmatch(r"([1-9][0-9]{0,9})?", options[JOB]):
        raise Error(f"jobid is {options[JOB]!r}.", "Give a job's number, or none for the job that this kernel runs in.")
    if others := [name for name in options if name not in (JOB, "nodes", "clusters")]:
        raise Error(
            f"--jobid uses a job that runs already, and {others[0]} is an option for a new one.",
            "Leave out one of the two. Only --nodes and --slurm clusters=NAME go with --jobid.",
        )


def with_environment(options: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """The options as salloc will see them: those given, and beneath them those of the environment."""
    found = {name: environment[variable] for variable, name in _VARIABLES.items() if environment.get(variable)}
    if any(name in options for name in MEMORY):  # any of the three overrides all three
        found = {name: value for name, value in found.items() if name not in MEMORY}
    return found | dict(options)


def megabytes(size: str) -> float | None:
    """A size as Slurm writes one, in its megabytes of 2**20 bytes. None if it is no size."""
    found = re.fullmatch(r"([0-9]{1,15})(?:([KMGT])(?:I?B)?)?", size.upper())
    return int(found[1]) * _UNITS[found[2] or "M"] if found else None


def gpu_count(entries: str, prefix: str = "") -> int:
    """How many GPUs a list such as ``a100:2,v100:1`` names. In a list of any resources, their `prefix` is ``gpu``."""
    fields = [entry.split(":") for entry in entries.split(",") if entry]
    return sum(int(each[-1]) if each[-1].isdecimal() else 1 for each in fields if prefix in ("", each[0]))
