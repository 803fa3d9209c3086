"""Installs, lists and undoes patches. Several may share a target, and they can be undone in any order."""

from __future__ import annotations

import contextlib
import functools
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._errors import Error

Hook = Callable[..., Any]  # called as hook(original, *args, **kwargs)

_ABSENT = object()
# Never taken by an ordinary call of a patched function. Reentrant, because garbage collection can end a block.
_lock = threading.RLock()
_layers: list[_Layer] = []  # oldest first


@dataclass(frozen=True, eq=False)
class Patch:
    """One change to a library, with its reason. It can be installed on its `targets`, and on nothing else."""

    where: str  # the processes that it applies in: a heading of docs/patches.md
    targets: tuple[str, ...]  # each as Class.attribute or module.attribute
    why: str
    unsafe_to_undo: str = ""  # the reason; empty if it is safe
    library: str = "TensorFlow"

    def wrap(self, owner: Any, name: str, hook: Hook, *, thread: int | None = None) -> _Layer:
        """Sends calls of ``owner.name(...)`` to ``hook(original, ...)``: all, or one thread's."""
        layer = _Layer(self, self._target(owner, name), hook=hook)

        # Reads only its closure, unless it is for one thread: a destructor may run after Python cleared the globals.
        def patched(*args: Any, **kwargs: Any) -> Any:
            active = layer.hook
            if active is None or (thread is not None and thread != threading.get_ident()):
                return layer.original(*args, **kwargs)
            return active(layer.original, *args, **kwargs)

        with _lock:
            layer.assign(owner, name, functools.wraps(getattr(owner, name))(patched))
        return layer

    @contextlib.contextmanager
    def scoped(self, owner: Any, name: str, hook: Hook, *, any_thread: bool = False) -> Iterator[None]:
        """Does what `wrap` does, but until the block ends, and for this thread's calls unless `any_thread`."""
        layer = self.wrap(owner, name, hook, thread=None if any_thread else threading.get_ident())
        try:
            yield
        finally:
            layer.remove()

    def replace(self, owner: Any, name: str, value: object) -> None:
        """Sets ``owner.name`` to `value`. Unlike `wrap`, this adds no frame to a call."""
        _Layer(self, self._target(owner, name)).assign(owner, name, value)

    def apply(self, target: str, install: Callable[[], object], undo: Callable[[], object] | None = None) -> None:
        """Calls `install` to change a target that is no attribute, such as a callback that a library holds."""
        layer = _Layer(self, self._listed(target), revert=undo)
        assert undo or self.unsafe_to_undo, f"The catalogue says that {target} can be undone."
        install()
        _layers.append(layer)

    def undo(self) -> None:
        """Removes the patch from all its targets, if it is installed. Raises if that is not safe."""
        if self.unsafe_to_undo:
            raise Error(
                f"The patch of {self.targets[0]} can't be undone. {self.unsafe_to_undo}.",
                "Start a new process to be without it.",
            )
        for layer in _layers[::-1]:
            if layer.patch is self:
                layer.remove()

    def _target(self, owner: Any, name: str) -> str:
        """The catalogue's name for ``owner.name``. An instance goes by any of its classes."""
        kinds = [owner] if isinstance(owner, type | types.ModuleType) else type(owner).__mro__
        return self._listed(*(f"{kind.__name__.rpartition('.')[2]}.{name}" for kind in kinds))

    def _listed(self, *names: str) -> str:
        for name in names:
            if name in self.targets:
                return name
        raise LookupError(f"The catalogue does not list {names[0]} in the patch of {', '.join(self.targets)}.")


def installed() -> list[tuple[Patch, str]]:
    """The patches that are in place in this process, once for each target, oldest first."""
    return [(layer.patch, layer.target) for layer in _layers.copy()]


@dataclass(eq=False)
class _Layer:
    """One patch, as installed on one of its targets."""

    patch: Patch
    target: str
    revert: Callable[[], object] | None = None  # for a target that is no attribute
    hook: Hook | None = None
    original: Any = None  # what the hook wraps
    owner: Any = None
    name: str = ""
    value: object = None  # what the attribute was set to
    previous: object = _ABSENT  # what it was before; absent if the owner inherited it

    def assign(self, owner: Any, name: str, value: object) -> None:
        with _lock:
            self.owner, self.name, self.value = owner, name, value
            self.original, self.previous = getattr(owner, name, None), vars(owner).get(name, _ABSENT)
            setattr(owner, name, value)
            _layers.append(self)

    def remove(self) -> None:
        with _lock:
            if self not in _layers:
                return
            later = _layers[_layers.index(self) + 1 :]
            _layers.remove(self)
            self.hook = None  # if someone else has wrapped it since, it stays, and only passes calls on
            if self.revert:
                self.revert()
            elif above := next(filter(self._is_under, later), None):
                above.original, above.previous = self.original, self.previous
            elif vars(self.owner).get(self.name) is self.value:
                if self.previous is _ABSENT:
                    delattr(self.owner, self.name)
                else:
                    setattr(self.owner, self.name, self.previous)

    def _is_under(self, other: _Layer) -> bool:
        return other.owner is self.owner and other.name == self.name and other.previous is self.value
