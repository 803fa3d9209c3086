"""Translates ``%tfpush`` and ``%tfpull``, for a program that every worker runs."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from .namespaces import Namespaces
from .program import Block
from .statements import Copy, Step, literal
from .values import Value


class Line(NamedTuple):
    """A line of the program, and whether all workers wait for each other in it."""

    block: Block
    is_collective: bool = False


class Copies:
    """The pushes and pulls of one notebook.

    `renamed` has the program's names for some of the notebook's, and `everywhere` the steps that all workers run. With
    `has_models`, a value may be one that only tfnb can copy, such as a Keras model.
    """

    def __init__(
        self, names: Namespaces, renamed: Mapping[str, str], everywhere: Collection[Step], has_models: bool
    ) -> None:
        self._names, self._renamed, self._everywhere, self._has_models = names, renamed, everywhere, has_models
        self._agreed: set[tuple[str, Value]] = set()
        self.sends = False  # whether a line so far sends values between the workers
        self.sends_more_than_data = False

    def lines(self, copy: Copy) -> Iterator[Line]:
        values = self._names.copied[copy]
        if copy.direction == "push":
            yield from self._push(copy, values)
        else:
            for name, value in values.items():
                yield from self._pull(copy, name, self._renamed.get(name, name), value)

    def _needs_tfnb(self, value: Value, copy: Copy) -> bool:
        may_be_model = value.is_object if copy.direction == "push" else not value.is_plain
        return value.holds_functions or (self._has_models and may_be_model)

    def _copied(self, name: str, value: Value, copy: Copy) -> str:
        return (
            name if value.is_fixed else f"{'tfnb.local_copy' if self._needs_tfnb(value, copy) else 'task.copy'}({name})"
        )

    def _sending(self, text: str, values: Collection[Value], copy: Copy) -> Line:
        self.sends = True
        self.sends_more_than_data |= any(self._needs_tfnb(value, copy) for value in values)
        return Line(Block(f"{text}\n", (), copy.place.source), is_collective=True)

    def _push(self, push: Copy, values: Mapping[str, Value]) -> Iterator[Line]:
        new = {
            name: value for name, value in values.items() if not value.is_fixed and (name, value) not in self._agreed
        }
        self._agreed.update(new.items())
        if new:  # together, so that they still share what they shared
            names = ", ".join(self._renamed.get(name, name) for name in new)
            yield self._sending(
                f"{names} = task.from_chief({f'({names})' if len(new) > 1 else names})", new.values(), push
            )
        for name, value in values.items():
            if name in self._renamed:
                text = f"{name} = {self._copied(self._renamed[name], value, push)}\n"
                yield Line(Block(text, push.tasks.headers, push.place.source))

    def _pull(self, pull: Copy, name: str, own: str, value: Value) -> Iterator[Line]:
        condition = pull.tasks.condition
        if condition == "task.is_chief" and pull not in self._everywhere:
            # A strategy's model would wait for the other workers, when the chief uses it alone.
            if own != name or (self._needs_tfnb(value, pull) and not value.is_fixed):
                yield Line(Block(f"{own} = {self._copied(name, value, pull)}\n", pull.tasks.headers, pull.place.source))
            return
        gathered = f"task.gather({f'{name} if {condition} else None' if condition else name})"
        if len(pull.tasks.names) == 1:
            gathered += f"[{'task.names[0]' if condition in ('', 'task.is_chief') else literal(pull.tasks.names[0])}]"
        elif condition:
            gathered = f"{{name: value for name, value in {gathered}.items() if {condition.removeprefix('task.')}}}"
        yield self._sending(f"{own} = {gathered}", [value], pull)
