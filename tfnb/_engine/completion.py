"""The task's own names, for Tab in the notebook."""

from __future__ import annotations

import builtins
import inspect
import keyword
import types

from IPython import get_ipython

_MOST = 500


def names(owner: str, start: str) -> list[str]:
    """Those in the namespace, or the attributes of the dotted name `owner`. Runs no property of the user's."""
    shell = get_ipython()
    if owner:
        first, *attributes = owner.split(".")
        value = shell.user_ns[first]
        for attribute in attributes:
            # TensorFlow's modules load their parts on first use.
            value = (getattr if isinstance(value, types.ModuleType) else inspect.getattr_static)(value, attribute)
            if isinstance(value, property):
                return []
        found = dir(value)
    else:
        own = sorted(name for name in list(shell.user_ns) if name not in shell.user_ns_hidden or name in ("tf", "task"))
        found = [*own, *([*dir(builtins), *keyword.kwlist] if start else [])]
    return [name for name in found if name.startswith(start) and (start or not name.startswith("_"))][:_MOST]
