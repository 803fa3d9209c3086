"""Catches the two classic mistakes with variables that TF1 graphs share by name."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from .._util.text import did_you_mean, listing
from .members import Life, TaskSlot
from .request import TaskRequest

Key = tuple[Life, str]  # a restart empties the task, so its variables hang on one life

_SAME_NAME = "Tasks share a variable by its name: give it one shape and type everywhere, or two names."


@dataclass(frozen=True)
class Definition:
    call: TaskRequest
    form: str  # type and shape
    moment: int


class SharedVariables:
    def __init__(self, slots: Mapping[str, TaskSlot]) -> None:
        self._slots = slots
        self._clock = itertools.count()
        self._initialized: dict[Key, Definition] = {}
        self._in_use: dict[Key, dict[str, Definition]] = {}  # by the task that uses it

    def moment(self, _: TaskRequest) -> int:
        return next(self._clock)

    def vet(self, call: TaskRequest, uses: list[dict[str, Any]]) -> None:
        """A session is about to read or initialise these."""
        for use in uses:
            if key := self._key(use):
                mine = Definition(call, use["form"], next(self._clock))
                rivals = [d for d in self._in_use.get(key, {}).values() if d.call in call.peers or not d.call.outcome]
                rivals = [rival for rival in rivals if rival.call.slot is not call.slot]
                if not use["writes"] and key in self._initialized:
                    rivals.append(self._initialized[key])
                for rival in rivals:
                    _require_same(key, mine, rival)
                self._in_use.setdefault(key, {})[call.slot.name] = mine
                if use["writes"]:
                    self._initialized[key] = mine

    def awaited(self, call: TaskRequest, variables: list[dict[str, Any]], missing: list[str], moment: int) -> list[str]:
        """The variables that a worker must still wait for. Raises if no task will ever provide them."""
        mine = {key: Definition(call, v["form"], moment) for v in variables if (key := self._key(v))}
        absent = [key for key in mine if key[1] in missing]
        # An earlier cell may have left it in another shape, which the chief is about to replace.
        misshapen = [key for key in mine if self._initialized.get(key, mine[key]).form != mine[key].form]
        call.awaits_chief = bool(absent or misshapen)
        if call.awaits_chief and self._nobody_will_provide(call, moment):
            for key in misshapen:
                _require_same(key, mine[key], self._initialized[key])
            if never_made := [key for key in absent if key not in self._initialized]:
                raise self._absence(call, never_made)
        return [name for _, name in absent + misshapen]

    def _key(self, variable: dict[str, Any]) -> Key | None:
        home = self._slots.get(variable["home"])
        return (home.instance, variable["name"]) if home else None

    def _nobody_will_provide(self, call: TaskRequest, moment: int) -> bool:
        others = [other for slot in self._slots.values() if (other := slot.instance.call) and other is not call]
        chiefs = {d.call for d in self._initialized.values() if d.moment < moment}
        # A chief initialises everything in one run, so one that has begun that will not come back for more.
        if any(chief in call.peers or not chief.outcome for chief in chiefs):
            return True
        if any(not other.awaits_chief for other in others):
            return False
        return call.attended  # else the user may be about to run the chief's cell

    def _absence(self, call: TaskRequest, keys: list[Key]) -> Error:
        name = call.slot.name
        wanted = listing([f"`{variable}` on {home.name}" for home, variable in keys])
        made = {key: definition for key, definition in self._initialized.items() if not key[0].exit_reason}
        if not made:
            return Error(
                f"{name} would wait for ever for {wanted}: no chief is running to initialise anything.",
                "Run the cell on the chief too, with is_chief=task.is_chief.",
            )
        chief = max(made.values(), key=lambda definition: definition.moment).call
        theirs = [key for key, definition in made.items() if definition.call is chief]
        has = listing([f"`{variable}` on {home.name}" for home, variable in theirs])
        guess = did_you_mean(keys[0][1], {variable for _, variable in theirs} - {keys[0][1]})
        return Error(
            f"{name} would wait for ever for {wanted}, which only it defines: the chief, {chief.slot.name}, "
            f"initialises {has}.{guess}",
            "Define every shared variable in the chief's graph too, with the same name and device.",
        )


def _require_same(key: Key, mine: Definition, theirs: Definition) -> None:
    if mine.form != theirs.form:
        home, name = key
        raise Error(
            f"The variable `{name}` on {home.name} has two definitions: {theirs.call.slot.name} made it "
            f"{theirs.form}, and {mine.call.slot.name} {mine.form}.",
            _SAME_NAME,
        )
