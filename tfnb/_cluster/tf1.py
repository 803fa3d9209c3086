"""Catches the two classic mistakes with variables that TF1 graphs share by name."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .._launch.tasks import TaskInstance, TaskSlot
from .._util import did_you_mean, listing
from .request import TaskRequest

Key = tuple[TaskInstance, str]  # a restart empties the task, so its variables belong to one instance

_SAME_NAME = "Tasks share a variable by its name: give it one shape and type everywhere, or two names."


@dataclass(frozen=True)
class SharedDefinition:
    """How one request's graph defines a shared variable."""

    request: TaskRequest
    signature: str  # type and shape
    clock: int


class SharedVariables:
    """The record of which shared variables each task has initialised and uses. Its methods answer tasks' questions."""

    def __init__(self, slots: Mapping[str, TaskSlot], running: Mapping[TaskInstance, TaskRequest]) -> None:
        self._slots = slots
        self._running = running
        self._clock = itertools.count()
        self._initialized: dict[Key, SharedDefinition] = {}
        self._in_use: dict[Key, dict[str, SharedDefinition]] = {}  # by the task that uses it

    def clock(self, _: TaskRequest) -> int:
        return next(self._clock)

    def check(self, request: TaskRequest, uses: list[dict[str, Any]]) -> None:
        """Raises if a variable that a session is about to read or initialise has another definition elsewhere."""
        for use in uses:
            if key := self._key(use):
                mine = SharedDefinition(request, use["signature"], next(self._clock))
                others = [
                    d for d in self._in_use.get(key, {}).values() if d.request in request.peers or not d.request.outcome
                ]
                others = [other for other in others if other.request.slot is not request.slot]
                if not use["writes"] and key in self._initialized:
                    others.append(self._initialized[key])
                for other in others:
                    _require_same(key, mine, other)
                self._in_use.setdefault(key, {})[request.slot.name] = mine
                if use["writes"]:
                    self._initialized[key] = mine

    def awaited(
        self, request: TaskRequest, variables: list[dict[str, Any]], missing: list[str], clock: int
    ) -> list[str]:
        """The variables that a worker must still wait for. Raises if no task will ever provide them."""
        mine = {key: SharedDefinition(request, v["signature"], clock) for v in variables if (key := self._key(v))}
        absent = [key for key in mine if key[1] in missing]
        # An earlier cell may have left it in another shape, which the chief is about to replace.
        misshapen = [key for key in mine if self._initialized.get(key, mine[key]).signature != mine[key].signature]
        request.awaits_chief = bool(absent or misshapen)
        if request.awaits_chief and self._nobody_will_provide(request, clock):
            for key in misshapen:
                _require_same(key, mine[key], self._initialized[key])
            if never_made := [key for key in absent if key not in self._initialized]:
                raise self._absence(request, never_made)
        return [name for _, name in absent + misshapen]

    def _key(self, variable: dict[str, Any]) -> Key | None:
        home = self._slots.get(variable["home"])
        return (home.instance, variable["name"]) if home else None

    def _nobody_will_provide(self, request: TaskRequest, clock: int) -> bool:
        others = [other for other in list(self._running.values()) if other is not request]
        chiefs = {d.request for d in self._initialized.values() if d.clock < clock}
        # A chief initialises everything in one run, so one that has begun that will not come back for more.
        if any(chief in request.peers or not chief.outcome for chief in chiefs):
            return True
        if any(not other.awaits_chief for other in others):
            return False
        return request.attended  # else the user may be about to run the chief's cell

    def _absence(self, request: TaskRequest, keys: list[Key]) -> Error:
        name = request.slot.name
        wanted = listing([f"`{variable}` on {home.name}" for home, variable in keys])
        made = {key: definition for key, definition in self._initialized.items() if not key[0].exit_reason}
        if not made:
            return Error(
                f"{name} would wait for ever for {wanted}: no chief is running to initialise anything.",
                "Run the cell on the chief too, with is_chief=task.is_chief.",
            )
        chief = max(made.values(), key=lambda definition: definition.clock).request
        theirs = [key for key, definition in made.items() if definition.request is chief]
        has = listing([f"`{variable}` on {home.name}" for home, variable in theirs])
        guess = did_you_mean(keys[0][1], {variable for _, variable in theirs} - {keys[0][1]})
        return Error(
            f"{name} would wait for ever for {wanted}, which only it defines: the chief, {chief.slot.name}, "
            f"initialises {has}.{guess}",
            "Define every shared variable in the chief's graph too, with the same name and device.",
        )


def _require_same(key: Key, mine: SharedDefinition, theirs: SharedDefinition) -> None:
    if mine.signature != theirs.signature:
        home, name = key
        raise Error(
            f"The variable `{name}` on {home.name} has two definitions: {theirs.request.slot.name} made it "
            f"{theirs.signature}, and {mine.request.slot.name} {mine.signature}.",
            _SAME_NAME,
        )
