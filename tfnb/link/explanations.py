"""Adds what tfnb knows to TensorFlow's errors, whose types stay as they are."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from .. import threads
from ..errors import listing
from ..hints import hint_for
from ..spec.names import JOB_PATTERN, task_of
from ..tfcompat import errors, resources
from .incarnation import Incarnation
from .variables import Variables

_PREFIX = "tfnb: "
# A call to a dying task fails a moment before the launcher reports the death.
DEATH_NOTICE_DELAY = 0.25


class Explainer:
    """`latest` has the newest life of each name, and `occupants` that at each address."""

    def __init__(
        self, latest: Mapping[str, Incarnation], occupants: Mapping[str, Incarnation], variables: Variables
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
            threads.wait_until(lambda: any(life.fate for life in involved), DEATH_NOTICE_DELAY)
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
            if remote.home.fate:
                lost.setdefault(remote.home, {})[id(remote)] = f"`{remote.name}`"
        if not lost:
            return None
        sentences = [
            f"The variable{' ' if len(names) == 1 else 's '}{listing(list(names.values()))} "
            f"lived on {home.name}, which {home.fate}."
            for home, names in lost.items()
        ]
        advice = "Its value is gone: make it again, then restore it from a checkpoint if you have one."
        remedies = dict.fromkeys(self._latest[home.name].remedy for home in lost)
        return "\n".join(filter(None, [*sentences, advice, *remedies]))


def _ended_tasks(involved: list[Incarnation]) -> str:
    ended = [life for life in involved if life.fate]
    sentences = [f"{life.name} {life.fate}, and whatever it held is gone." for life in ended]
    return "\n".join(filter(None, [*sentences, *dict.fromkeys(life.remedy for life in ended)]))
