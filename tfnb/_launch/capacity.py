"""Whether a cluster fits in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from .._errors import Error
from .._util import plural, settings

# Private memory of an idle task, rounded up; a forked one shares most of TensorFlow with its parent.
_FORKED_TASK = 120e6
_SPAWNED_TASK = 400e6
_CGROUPS = Path("/sys/fs/cgroup")
# The controller's folder, its limit, its usage, and the part of that which is only cache: versions 2 and 1.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require(tasks: int, replaced_tasks: int, free: int, host: str) -> None:
    """Raises unless the tasks fit in the `free` bytes and what the replaced ones hold. `host` is empty for this one."""
    each = _FORKED_TASK if settings.fork_tasks() else _SPAWNED_TASK
    available, where = free + replaced_tasks * each, host and f" on {host}"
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
