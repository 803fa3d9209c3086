"""Replacing one of TensorFlow's functions for a while."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

_lock = threading.Lock()
_patches: dict[tuple[Any, str], _Patch] = {}


class _Patch:
    """One for each function, because the blocks of two threads may end in either order."""

    def __init__(self, owner: Any, name: str) -> None:
        self.hooks: list[tuple[Callable[..., Any], int | None]] = []
        self.original, self.inherited = getattr(owner, name), name not in vars(owner)

        def replacement(*args: Any, **kwargs: Any) -> Any:
            call = self.original
            for hook, thread in self.hooks:
                if thread is None or thread == threading.get_ident():
                    call = functools.partial(hook, call)
            return call(*args, **kwargs)

        self.replacement = replacement
        setattr(owner, name, replacement)

    def undo(self, owner: Any, name: str) -> None:
        if getattr(owner, name) is not self.replacement:
            return  # someone has wrapped it since; with no hooks it does nothing
        if self.inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, self.original)


@contextlib.contextmanager
def intercepted(owner: Any, name: str, hook: Callable[..., Any], *, any_thread: bool = False) -> Iterator[None]:
    """This thread's calls to ``owner.name(...)`` go to ``hook(original, ...)``."""
    entry = (hook, None if any_thread else threading.get_ident())
    with _lock:
        if (owner, name) not in _patches:
            _patches[owner, name] = _Patch(owner, name)
        patch = _patches[owner, name]
        patch.hooks = [*patch.hooks, entry]
    try:
        yield
    finally:
        with _lock:
            patch.hooks = [other for other in patch.hooks if other is not entry]
            if not patch.hooks:
                _patches.pop((owner, name)).undo(owner, name)
