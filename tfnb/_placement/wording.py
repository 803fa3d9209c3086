"""How reports spell sizes, devices and lines."""

from __future__ import annotations

import functools

from .._errors import Error
from .._spec.devices import Device
from .._spec.names import NOTEBOOK, NOTEBOOK_JOB
from .._util.text import listing


@functools.lru_cache(maxsize=1024)
def device_text(device: str, home: str = NOTEBOOK, whole: bool = False) -> str:
    """``ps:0``, ``worker:1 GPU:0``: a task's first CPU goes without saying. `home` is this process."""
    try:
        parts = Device.parse(device)
    except Error:
        return device
    if parts.job != NOTEBOOK_JOB and (parts.job is None) != (parts.task is None):
        return device  # only TensorFlow's spelling shows that a part is left open
    task = home if parts.job == NOTEBOOK_JOB else f"{parts.job}:{parts.task}" if parts.job else ""
    unit = f"{parts.kind}:{'*' if parts.index is None else parts.index}" if parts.kind else ""
    return task if task and unit == "CPU:0" and not whole else f"{task} {unit}".strip()


def devices_text(devices: list[str]) -> str:
    return listing([f"`{device.replace('/replica:0', '')}`" for device in devices], most=24)


def task_text(task: str) -> str:
    return "the notebook" if task == NOTEBOOK else task


def names_text(names: list[str]) -> str:
    return listing([f"`{name}`" for name in dict.fromkeys(names)], most=3)
