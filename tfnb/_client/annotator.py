"""Adds what tfnb knows to TensorFlow's errors, whose types stay as they are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from .._launch.instance import Incarnation
from .._spec.names import JOB_PATTERN, task_of
from .._tf import errors, resources
from .._util import threads
from .._util.hints import hint_for
from .._util.text import listing
from .variables import VariableRegistry

_PREFIX = "tfnb: "
# A call to a dying task fails a moment before the launcher reports the death.
DEATH_NOTICE_DELAY = 0.25


class ErrorAnnotator:
    """`latest` has the newest life of each name, and `occupants` that at each address."""

    def __init__(
        self, latest: Mapping[str, Incarnation], occupants: Mapping[str, Incarnation], variables: VariableRegistry
    ) -> None:
        self._latest = latest
        self._occupants = occupants
        self._variables = variables
        errors.on_op_error(self.explain)

    def explain(self, error: Any, operands: list[Any]) -> None:
        if not self._latest or isinstance(error, tf.errors.OutOfRangeError) or _PREFIX in error.message:
            return
        involved = self._tasks_involved(error, operands)
        if isinstance(error, tf.errors.UnavailableError) and involved:
            threads.wait_until(lambda: any(instance.exit_reason for instance in involved), DEATH_NOTICE_DELAY)
        hint = hint_for(error.message)
        text = self._lost_variables(operands) or (hint and _ended_tasks(involved)) or hint
        if text:
            errors.append_to_message(error, _PREFIX + text)

    def _tasks_involved(self, error: Any, operands: list[Any]) -> list[Incarnation]:
        devices = re.findall(rf"/job:{JOB_PATTERN}(?:/replica:0)?/task:\d+", error.message)
        devices += [operand.device for operand in operands if resources.is_eager_tensor(operand)]
        named = [self._latest.get(task_of(device)) for device in devices]
        called = [self._occupants.get(address) for address in re.findall(r"[\d.]+:\d+", error.message)]
        return list(dict.fromkeys(filter(None, [*named, *called])))

    def _lost_variables(self, operands: list[Any]) -> str | None:
        lost: dict[Incarnation, dict[int, str]] = {}
        for remote in filter(None, map(self._variables.find, operands)):
            if remote.home.exit_reason:
                lost.setdefault(remote.home, {})[id(remote)] = f"`{remote.name}`"
        if not lost:
            return None
        sentences = [
            f"The variable{' ' if len(names) == 1 else 's '}{listing(list(names.values()))} "
            f"lived on {home.name}, which {home.exit_reason}."
            for home, names in lost.items()
        ]
        advice = "Its value is gone: make it again, then restore it from a checkpoint if you have one."
        remedies = dict.fromkeys(self._latest[home.name].fix_hint for home in lost)
        return "\n".join(filter(None, [*sentences, advice, *remedies]))


def _ended_tasks(involved: list[Incarnation]) -> str:
    ended = [instance for instance in involved if instance.exit_reason]
    sentences = [f"{instance.name} {instance.exit_reason}, and whatever it held is gone." for instance in ended]
    return "\n".join(filter(None, [*sentences, *dict.fromkeys(instance.fix_hint for instance in ended)]))
