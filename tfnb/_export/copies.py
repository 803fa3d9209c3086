"""Translates ``%tfpush`` and ``%tfpull``, for a program that every worker runs."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from .namespaces import Namespaces, Value
from .program import Block
from .statements import Copy, Step, literal


class Line(NamedTuple):
    """A line of the program, and whether all workers wait for each other in it."""

    block: Block
    is_collective: bool = False


class Copies:
    """The pushes and pulls of one notebook.

    `renamed` has the program's names for some of the notebook's, and `everywhere` the steps that all workers run. With
    `needs_tfnb`, a value may be one that only tfnb can copy, such as a Keras model.
    """

    def __init__(
        self, names: Namespaces, renamed: Mapping[str, str], everywhere: Collection[Step], needs_tfnb: bool
    ) -> None:
        self._names, self._renamed, self._everywhere, self._needs_tfnb = names, renamed, everywhere, needs_tfnb
        self._agreed: set[tuple[str, Value]] = set()

    def lines(self, copy: Copy) -> Iterator[Line]:
        for name, value in self._names.copied[copy].items():
            translate = self._push if copy.direction == "push" else self._pull
            yield from translate(copy, name, self._renamed.get(name, name), value)

    def _push(self, push: Copy, name: str, own: str, value: Value) -> Iterator[Line]:
        if not value.is_fixed and (name, value) not in self._agreed:
            self._agreed.add((name, value))
            yield Line(Block(f"{own} = task.from_chief({own})\n", (), push.place.source), is_collective=True)
        if own != name:
            copier = "tfnb.local_copy" if self._needs_tfnb and value.is_object else "task.copy"
            source = own if value.is_fixed else f"{copier}({own})"
            yield Line(Block(f"{name} = {source}\n", push.tasks.headers, push.place.source))

    def _pull(self, pull: Copy, name: str, own: str, value: Value) -> Iterator[Line]:
        condition, uses_tfnb = pull.tasks.condition, self._needs_tfnb and not value.is_plain
        if condition == "task.is_chief" and pull not in self._everywhere:
            # A strategy's model would wait for the other workers, when the chief uses it alone.
            if uses_tfnb or own != name:
                copier = "tfnb.local_copy" if uses_tfnb else "task.copy"
                yield Line(Block(f"{own} = {copier}({name})\n", pull.tasks.headers, pull.place.source))
            return
        sent = f"{name} if {condition} else None" if condition else name
        gathered = f"tfnb.gather(task.strategy, {sent})" if uses_tfnb else f"task.gather({sent})"
        if len(pull.tasks.names) == 1:
            is_chief = condition in ("", "task.is_chief")
            gathered += f"[{'task.names[0]' if is_chief else literal(pull.tasks.names[0])}]"
        elif condition:
            gathered = f"{{name: value for name, value in {gathered}.items() if {condition.removeprefix('task.')}}}"
        yield Line(Block(f"{own} = {gathered}\n", (), pull.place.source), is_collective=True)
