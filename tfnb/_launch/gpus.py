"""Which GPUs each task sees. Nothing here loads CUDA, which would not survive a fork."""

import functools
import itertools
import shutil
import subprocess
from collections.abc import Sequence

from .._errors import Error
from .._spec.names import is_ps
from .._util import plural

VISIBLE = "CUDA_VISIBLE_DEVICES"
_TIMEOUT = 30


def listed_in(visible: str) -> list[str]:
    """The devices in a CUDA_VISIBLE_DEVICES. CUDA stops at the first entry that names none, such as -1."""
    entries = (entry.strip() for entry in visible.split(","))
    return list(itertools.takewhile(lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries))


def available(visible: str | None) -> list[str]:
    return list(_installed()) if visible is None else listed_in(visible)


@functools.cache
def _installed() -> tuple[str, ...]:
    """This host's GPUs, by UUID, because CUDA and nvidia-smi may number the devices differently."""
    if not (program := shutil.which("nvidia-smi")):
        return ()
    try:
        command = [program, "--query-gpu=uuid", "--format=csv,noheader"]
        listing = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return tuple(word for word in listing.split() if word.startswith("GPU-"))


def gpu_tasks(tasks: Sequence[str]) -> list[str]:
    return [task for task in tasks if not is_ps(task)]


def assign(host: str, tasks: Sequence[str], devices: Sequence[str], each: int | None) -> dict[str, dict[str, str]]:
    """The variable to set for each of one host's tasks. With no `each`, the devices are shared out evenly."""
    users = gpu_tasks(tasks)
    if each and users and each > len(devices):
        raise Error(
            f"Each worker should get {plural(each, 'GPU')}, but {host} has {len(devices) or 'none'}.",
            f"tfnb counts those in {VISIBLE}, or else those that nvidia-smi lists. "
            + (f"Use: --gpus {len(devices)}" if devices else "Leave out --gpus to run without."),
        )
    variables = {task: {VISIBLE: ""} for task in tasks}
    if each is None and not devices:
        return variables | {task: {} for task in users}  # there may be some that tfnb can't see
    count = max(1, len(devices) // max(1, len(users))) if each is None else each
    turns = itertools.cycle(devices)
    return variables | {task: {VISIBLE: ",".join(itertools.islice(turns, count))} for task in users}
