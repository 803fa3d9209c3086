"""The calls that a TF1 Session makes to its master."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tensorflow.python.client.session import BaseSession

from .errors import is_swallowed_interrupt


def wrap_master_calls(
    scope: Callable[[str], AbstractContextManager[None]], master_is_gone: Callable[[str], bool]
) -> None:
    """Runs each call under ``scope(target)``. Closing a session whose master is gone does nothing."""

    def wrap(name: str) -> None:
        original = getattr(BaseSession, name)

        @functools.wraps(original)
        def call(self: Any, *args: Any) -> Any:
            # __del__ closes even a session whose constructor failed.
            target = getattr(self, "_target", None) or b""
            target = target.decode() if isinstance(target, bytes) else target
            if name == "close" and (getattr(self, "_closed", True) or master_is_gone(target)):
                self._closed = True
                return None
            try:
                with scope(target):
                    return original(self, *args)
            except RuntimeError as error:
                if is_swallowed_interrupt(error):
                    raise KeyboardInterrupt from None
                raise

        setattr(BaseSession, name, call)

    for name in ("_do_call", "list_devices", "close"):
        wrap(name)


def reroute_masters(route: Callable[[str], str]) -> None:
    """Makes a new session connect to ``route(target)``. It still shows its target as it was given."""
    original = BaseSession.__init__

    @functools.wraps(original)
    def __init__(self: Any, target: Any = "", *args: Any, **kwargs: Any) -> None:
        given = target.decode() if isinstance(target, bytes) else target
        routed = route(given) if isinstance(given, str) else given
        original(self, target if routed == given else routed, *args, **kwargs)
        if routed != given:
            self._target = given.encode()

    BaseSession.__init__ = __init__
