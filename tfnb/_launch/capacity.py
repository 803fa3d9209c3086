"""Whether a cluster fits in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from .._errors import Error
from .._util import settings
from .._util.text import plural
from .backend import Site

# Private memory of an idle task, rounded up; a forked one shares most of TensorFlow with its parent.
_FORKED_TASK = 120e6
_SPAWNED_TASK = 400e6
_CGROUPS = Path("/sys/fs/cgroup")
# The controller's folder, its limit, its usage, and the part of that which is only cache: versions 2 and 1.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require_memory(site: Site, replaced_tasks: int = 0) -> None:
    each = _FORKED_TASK if settings.fork_tasks() else _SPAWNED_TASK
    for host, tasks in site.tasks_by_host().items():
        free = site.free_memory(host)
        available = (available_memory() if free is None else free) + replaced_tasks * each
        _require(len(tasks), each, available, "" if site.is_local else f" on {host}")


def _require(tasks: int, each: float, available: float, where: str) -> None:
    if tasks * each > available:
        fit = int(available // each)
        raise Error(
            f"{plural(tasks, 'task')} would need about {tasks * each / 1e9:.1f} GB of memory, "
            f"and {available / 1e9:.1f} GB is free{where}.",
            f"Start at most {plural(fit, 'task')}, or free some memory." if fit else "Free some memory first.",
        )


def available_memory() -> int:
    """The host's free memory, or less where a container or a JupyterHub sets a limit."""
    return min([psutil.virtual_memory().available, *_cgroup_headrooms()])


def _cgroup_headrooms() -> Iterator[int]:
    try:
        memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controller, path in memberships:
        if controller in _CGROUP_FILES:
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError, KeyError):  # no such file, or "max"
                    yield _headroom(_CGROUPS / controller / level, *_CGROUP_FILES[controller])


def _headroom(folder: Path, limit: str, usage: str, cache: str) -> int:
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    used = int((folder / usage).read_text()) - int(statistics[cache])
    return max(0, int((folder / limit).read_text()) - used)
