"""Where a cluster runs: here, on hosts reached by SSH, or on the nodes of a Slurm job."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._errors import Error
from .._util.text import did_you_mean, listing, plural
from .names import JOB_PATTERN, split_name
from .shape import Shape

LAUNCHERS = ("local", "ssh", "slurm")
_ANY_JOB = ""
# ssh puts a host's name into the shell commands of its configuration, such as ProxyCommand.
_HOST = re.compile(r"(?:ssh://)?[\w\[][\w.@:%+\[\]-]*", re.ASCII)
_PIN = re.compile(rf"(?P<job>{JOB_PATTERN})=(?P<host>.*)")
_HOSTS_SYNTAX = "Name hosts as ssh knows them, as in: --hosts a,user@b\nTo pin a job, add: --hosts ps=c"
# With these, salloc would run no job that tfnb can use, or one that it can't find.
_TAKEN_SLURM_OPTIONS = ("no-shell", "ntasks", "ntasks-per-node", "quiet", "clusters", "help", "usage", "version")


@dataclass(frozen=True)
class Destination:
    launcher: str = "local"
    hosts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by job; under "" those of all other jobs
    python: str | None = None
    slurm: Mapping[str, str] = field(default_factory=dict)  # salloc's long options; "" for one with no value

    @classmethod
    def checked(cls, shape: Shape, launcher: Any, hosts: Any, python: Any, slurm: Any) -> Destination:
        if launcher is None:
            launcher = "ssh" if hosts is not None else "slurm" if slurm else "local"
        if launcher not in LAUNCHERS:
            raise Error(
                f"There is no launcher {launcher!r}.{did_you_mean(str(launcher).lower(), LAUNCHERS)}",
                f"The launchers are: {', '.join(LAUNCHERS)}",
            )
        if launcher == "ssh" and hosts is None:
            raise Error("The ssh launcher needs hosts.", _HOSTS_SYNTAX)
        if launcher != "ssh" and hosts is not None:
            fix = "Slurm picks the nodes. To ask for some, use: --slurm nodelist=a,b"
            raise Error(f"--hosts is for SSH, and the launcher is {launcher}.", fix if launcher == "slurm" else "")
        if launcher != "slurm" and slurm:
            raise Error(f"Slurm's options are given, and the launcher is {launcher}.", "Use: --launcher slurm")
        if python is not None and launcher == "local":
            raise Error("--python is for other hosts.", "Local tasks use the kernel's Python: leave it out.")
        if python is not None and (not str(python) or "\0" in str(python)):
            raise Error(f"python is {python!r}.", "Give its path on the hosts, as in: --python /opt/venv/bin/python")
        return cls(
            launcher,
            {} if hosts is None else _checked_hosts(hosts, shape),
            None if python is None else str(python),
            _checked_slurm(slurm or {}, shape),
        )

    @property
    def nodes(self) -> int:
        return int(self.slurm.get("nodes", 1))

    def __str__(self) -> str:
        flags = ["--launcher slurm"] if self.launcher == "slurm" else []
        flags += [f"--hosts {job}{'=' if job else ''}{','.join(hosts)}" for job, hosts in self.hosts.items()]
        flags += [f"--slurm {name}{'=' if value else ''}{value}" for name, value in self.slurm.items()]
        return " ".join(flags + ([f"--python {self.python}"] if self.python else []))


def spread(names: Sequence[str], hosts: Sequence[str], pins: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """A host for each task. Each job is spread evenly, and then so is the whole, as far as pins allow."""
    placed: dict[str, str] = {}
    load: Counter[str | tuple[str, str]] = Counter()
    for name in sorted(names, key=lambda name: split_name(name)[0] not in pins):
        job = split_name(name)[0]
        host = placed[name] = min(pins.get(job) or hosts, key=lambda host: (load[job, host], load[host]))
        load.update([host, (job, host)])
    return {name: placed[name] for name in names}


def _checked_hosts(given: Any, shape: Shape) -> dict[str, tuple[str, ...]]:
    if isinstance(given, Mapping):
        given = [f"{job}={','.join(_words(hosts))}" for job, hosts in given.items()]
    found: dict[str, list[str]] = {}
    for word in _words(given):
        job = _ANY_JOB
        for host in filter(None, word.split(",")):
            if pin := _PIN.fullmatch(host):
                job, host = pin["job"], pin["host"]
            if not _HOST.fullmatch(host):
                raise Error(f"{host!r} is not the name of a host.", _HOSTS_SYNTAX)
            found.setdefault(job, []).append(host)
    for job in found:
        if job and job not in shape.jobs:
            raise Error(
                f"Hosts are given for {job}, but the cluster has no such job.{did_you_mean(job, shape.jobs)}",
                f"Its jobs are: {', '.join(shape.jobs)}",
            )
    if _ANY_JOB not in found and (homeless := [job for job in shape.jobs if job not in found]):
        raise Error(f"No host is given for {listing(homeless)}.", _HOSTS_SYNTAX)
    return {job: tuple(dict.fromkeys(hosts)) for job, hosts in found.items()}


def _words(given: Any) -> list[str]:
    items = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(item, str) for item in items):
        raise Error(f"hosts is {given!r}.", 'Give names, as in: hosts=["a", "b"] or hosts={"worker": "a,b", "ps": "c"}')
    return [word for item in items for word in re.sub(r"\s*([,=])\s*", r"\1", item).split()]


def _checked_slurm(given: Any, shape: Shape) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise Error(f"slurm is {given!r}.", 'Give a dict, as in: slurm={"partition": "gpu", "time": "1:00:00"}')
    options: dict[str, str] = {}
    for key, value in given.items():
        name = str(key).removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or not isinstance(value, str | int):
            raise Error(f"{key}={value!r} is not an option of Slurm.", "Give a long option, as in: --slurm mem=8G")
        if name in _TAKEN_SLURM_OPTIONS or "\0" in str(value):
            raise Error(f"tfnb can't pass --{name} on to Slurm.", "It runs one process a node. Leave the option out.")
        if value is not False:
            options[name] = "" if value is True else str(value)
    nodes, tasks = options.get("nodes", "1"), len(shape.names)
    if not re.fullmatch(r"[0-9]{1,9}", nodes) or not 1 <= int(nodes) <= tasks:
        raise Error(f"nodes is {nodes!r}, for {plural(tasks, 'task')}.", f"Give a whole number from 1 to {tasks}.")
    return options
