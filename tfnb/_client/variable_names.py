"""What the user would call each variable: ``w``, ``tables[2]``, ``model/dense/kernel``."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from .._tf import containers, keras, resources

_DEEPEST = 8
_MOST_ITEMS = 2000
_DATA = (int, float, str, bytes)
_IPYTHONS_OWN = ("In", "Out")


def named_variables(namespace: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    """The shortest path to each variable that the names lead to, and the variable; by the id of its handle."""
    found: dict[int, tuple[str, Any]] = {}
    seen: dict[int, Any] = {}
    names = (name for name in list(namespace) if not name.startswith("_") and name not in _IPYTHONS_OWN)
    pending = deque((name, namespace[name], 0) for name in names)
    while pending:
        name, value, depth = pending.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if parts := list(containers.parts_of(value)):
            pending.extendleft((name + suffix, part, depth) for suffix, part in reversed(parts))
        elif (handle := resources.handle_of(value)) is not None:
            found.setdefault(id(handle), (name, value))
        elif depth < _DEEPEST:
            pending.extend((name + suffix, child, depth + 1) for suffix, child in _children(value))
    return found


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    # type(), not isinstance(): that would wake lazy proxies by asking for their __class__.
    kind = type(value)
    if issubclass(kind, list | tuple):
        if value and type(value[0]) not in _DATA:
            yield from ((f"[{index}]", item) for index, item in enumerate(value[:_MOST_ITEMS]))
    elif issubclass(kind, dict):
        items = itertools.islice(value.items(), _MOST_ITEMS)
        yield from ((f"[{key!r}]", item) for key, item in items if type(key) in _DATA and type(item) not in _DATA)
    elif keras.is_keras(value):
        yield from _keras_children(value)
    elif containers.is_trackable(value) or kind.__module__ in ("__main__", "types"):
        attributes = getattr(value, "__dict__", {})
        yield from ((f".{name}", item) for name, item in attributes.items() if not name.startswith(("_self", "__")))


def _keras_children(value: Any) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # not built yet, or no holder of variables
        for variable in value.variables() if callable(value.variables) else value.variables:
            path = getattr(variable, "path", None) or variable.name.partition(":")[0]
            own, _, rest = path.partition("/")
            yield f"/{rest if rest and own == value.name else path}", variable
        yield from ((f"/{variable.path}", variable) for variable in value.metrics_variables)
    if optimizer := getattr(value, "__dict__", {}).get("optimizer"):
        yield ".optimizer", optimizer
