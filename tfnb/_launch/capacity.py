"""Whether tasks fit in a host's or a job's memory, its disk, and limits on open files and processes."""

import contextlib
import math
import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from .._errors import Error
from .._spec.names import is_ps
from .._util import plural, processes, settings, size_text

# Private memory of an idle task, rounded up; a forked one shares most of TensorFlow with its parent.
_FORKED_TASK = 120e6
_SPAWNED_TASK = 400e6
_HELPERS = 500e6  # the fork server and the small processes beside it, with the part of TensorFlow's code that is in use
# The controller holds 58 files and 5 for each task. The kernel opens fewer, but has some of its own.
_FILES, _FILES_A_TASK = 100, 5
# The switch has four listeners for a worker, and two files for each connection: to the kernel, and to a few peers.
_SWITCH_FILES, _SWITCH_FILES_A_TASK = 30, 12
# Threads: a fixed number, and a number for each core. A ps has a server; a worker, like the kernel, a runtime too.
_SERVER_THREADS, _RUNTIME_THREADS = (56, 3), (102, 5)
_HELPER_THREADS = 25
_DISK, _DISK_A_TASK = 500_000, 20_000
# The share of a limit that advice plans with. What is in use changes before the advice is followed.
_ADVISED_SHARE = 0.95

_CGROUPS = Path("/sys/fs/cgroup")
# A limit's file, its usage's, and the part of that which is only cache: in versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@dataclass(frozen=True)
class JobMemory:
    """The memory that a Slurm job has on one host. Not every site shows that in a cgroup."""

    megabytes: int  # of 2**20 bytes
    job: str
    fix: str

    @classmethod
    def of(cls, megabytes: int, job: str, fix: str) -> Self | None:
        """None for 0, which is no limit, and for 1, which a node claims if the site has not set its memory."""
        return cls(megabytes, job, fix) if megabytes > 1 else None


def least_job_memory(tasks: int) -> float:
    """The bytes that a job needs on a host for that many idle tasks."""
    return _HELPERS + tasks * _task_memory()


def _task_memory() -> float:
    return _FORKED_TASK if settings.fork_tasks() else _SPAWNED_TASK


def require(
    tasks: Sequence[str], replaced: Sequence[str], total: int, freed_disk: int = 0, job: JobMemory | None = None
) -> None:
    """Raises unless the tasks fit on this host, once the `replaced` ones have gone. The cluster has `total` in all."""
    each = _task_memory()
    if job and len(tasks) > len(replaced):
        _require_job_memory(job, len(tasks), len(replaced))
    available = available_memory() + len(replaced) * each
    if len(tasks) > len(replaced) and len(tasks) * each > available:
        fit = int(available * _ADVISED_SHARE // each)
        need, free = math.ceil(len(tasks) * each / 1e8) / 10, available // 1e8 / 10  # so that they never read the same
        raise Error(
            f"{plural(len(tasks), 'task')} would need about {need:.1f} GB of memory, and {free:.1f} GB is free.",
            f"Start at most {plural(fit, 'task')}, or free some memory." if fit else "Free some memory first.",
        )
    _require_files(total, len(replaced))
    _require_threads(tasks, replaced)
    _require_disk(len(tasks), freed_disk)


def _require_job_memory(job: JobMemory, tasks: int, replaced: int) -> None:
    own = set(processes.with_descendants(psutil.Process()))
    ours, others = (sum(map(processes.held_memory, holders)) for holders in (own, _processes_of_job() - own))
    used = max(_HELPERS, ours) + others  # the helpers may be yet to start
    if (need := used + (tasks - replaced) * _task_memory()) > job.megabytes * 2**20:
        raise Error(
            f"{job.job} has {job.megabytes}M of memory on this node, and with {plural(tasks, 'task')} starting it "
            f"would need about {math.ceil(need / 2**20)}M.",
            job.fix,
        )


def _processes_of_job() -> set[psutil.Process]:
    """This user's processes on this host that are in the same Slurm job as this one, such as the kernel."""
    names, found = ("SLURM_JOB_ID", "SLURMD_NODENAME"), set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process not in found and [*map(process.environ().get, names)] == [*map(os.environ.get, names)]:
                found.update(processes.with_descendants(process))
    return found


def _require_files(tasks: int, replaced: int) -> None:
    held = max(0, psutil.Process().num_fds() - (_FILES // 2 + replaced * (_FILES_A_TASK - 1) if replaced else 0))
    fixed = max(_FILES, held + _FILES * 3 // 4)
    need = fixed + tasks * _FILES_A_TASK
    allow_files(need)
    need = max(need, _SWITCH_FILES + tasks * _SWITCH_FILES_A_TASK)  # which raises its own soft limit
    if need > (limit := _file_limits()[1]):
        usable = int(limit * _ADVISED_SHARE)
        fit = min((usable - fixed) // _FILES_A_TASK, (usable - _SWITCH_FILES) // _SWITCH_FILES_A_TASK)
        raise Error(
            f"{plural(tasks, 'task')} would need about {need} open files, and the limit (ulimit -n) is {limit}.",
            _fewer_tasks(fit) + f"raise the limit to {_ample_limit(need)} before Jupyter starts.",
        )


def files_for(tasks: int) -> int:
    """How many open files any launched process of a cluster of that size may need."""
    return _FILES + tasks * _FILES_A_TASK


def _file_limits() -> list[int]:
    """The soft limit on open files, and the hard one."""
    return [sys.maxsize if n == resource.RLIM_INFINITY else n for n in resource.getrlimit(resource.RLIMIT_NOFILE)]


def allow_files(count: int) -> None:
    """Raises this process's limit on open files toward `count`, as far as it may."""
    soft, hard = _file_limits()
    if soft < (allowed := min(count, hard)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def _require_threads(tasks: Sequence[str], replaced: Sequence[str]) -> None:
    server, runtime = (fixed + each * processes.cores() for fixed, each in (_SERVER_THREADS, _RUNTIME_THREADS))

    def threads_of(names: Sequence[str]) -> int:
        return sum(server if is_ps(name) else runtime for name in names)

    has_runtime = psutil.Process().num_threads() > server
    fixed = 0 if replaced else _HELPER_THREADS + (0 if has_runtime else runtime)
    need = fixed + threads_of(tasks)
    # A replaced worker may never have started its runtime, but then it has not needed it either.
    for name, limit, used in _thread_limits():
        if need > (free := limit - used + threads_of(replaced)):
            fit = int(free * _ADVISED_SHARE - fixed) // runtime
            raise Error(
                f"{plural(len(tasks), 'task')} would need about {need:,} threads, and {max(0, free):,} are free under "
                f"the limit on processes and threads ({name} is {limit:,}).",
                _fewer_tasks(fit) + f"raise the limit to {_ample_limit(limit + need - free)}.",
            )


def _fewer_tasks(fit: int) -> str:
    return f"Start at most {plural(fit, 'task')}, or " if fit > 0 else "End other work, or "


def _ample_limit(need: int) -> int:
    """A power of two that holds the need, with room to spare."""
    return 1 << int(need / _ADVISED_SHARE).bit_length()


def _thread_limits() -> Iterator[tuple[str, int, int]]:
    """The name, size and use of each limit that counts threads, as only Linux's do."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if sys.platform == "linux" and limit != resource.RLIM_INFINITY and os.getuid():  # root is exempt
        found = (process.info for process in psutil.process_iter(["uids", "num_threads"]))
        yield (
            "ulimit -u",
            limit,
            sum(p["num_threads"] or 0 for p in found if p["uids"] and p["uids"].real == os.getuid()),
        )
    for limit, used in _cgroup_limits("pids", lambda folder, _: _numbers(folder, "pids.max", "pids.current")):
        yield "the cgroup's pids.max", limit, used


def _require_disk(tasks: int, freed: int) -> None:
    folder, need = tempfile.gettempdir(), _DISK + tasks * _DISK_A_TASK
    if (free := shutil.disk_usage(folder).free) + freed < need:
        raise Error(
            f"{plural(tasks, 'task')} would need {size_text(need)} in {folder}, which has {size_text(free)} free.",
            "Free some space there, or set TMPDIR to another folder before Jupyter starts.",
        )


def available_memory() -> int:
    """The host's free memory, or less where a container or a JupyterHub sets a limit."""
    return min(free for free, _ in memory_limits())


def memory_limits() -> list[tuple[int, int]]:
    """The free bytes and the size of the host's memory, and of each cgroup's limit on this process."""
    host = psutil.virtual_memory()
    limits = _cgroup_limits("memory", _memory_use)
    return [
        (host.available, host.total),
        *((max(0, limit - used), limit) for limit, used in limits if limit < host.total),
    ]


def _memory_use(folder: Path, is_version_1: bool) -> tuple[int, int]:
    *files, cache = _MEMORY_FILES[is_version_1]
    limit, used = _numbers(folder, *files)
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return limit, used - int(statistics[cache])


def _numbers(folder: Path, limit: str, usage: str) -> tuple[int, int]:
    return int((folder / limit).read_text()), int((folder / usage).read_text())


def _cgroup_limits(controller: str, read: Callable[[Path, bool], tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The limit and the use in this process's cgroup, and in each above it, that has a limit."""
    try:
        memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, listed, path in memberships:
        if listed in ("", controller):  # version 2 has one tree for all
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError, KeyError):  # no such file, or "max"
                    yield read(_CGROUPS / listed / level, bool(listed))


def free_shared_threads() -> int | None:
    """How many more threads all users together may start. None where that is not limited, as on macOS."""
    free = [limit - used for name, limit, used in _thread_limits() if not name.startswith("ulimit")]
    with contextlib.suppress(OSError, ValueError, IndexError):
        used = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        free += [int(Path("/proc/sys/kernel", name).read_text()) - used for name in ("pid_max", "threads-max")]
    return max(0, min(free)) if free else None
