"""The user's namespace, and the name that an object has in it."""

import sys
from collections.abc import Callable
from typing import Any


def running_shell() -> Any:
    """IPython's shell; None in a script."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def user_namespace() -> dict[str, Any]:
    """The notebook's names; in a script, those of the main module."""
    shell = running_shell()
    return shell.user_ns if shell else vars(sys.modules["__main__"])


def name_where(matches: Callable[[Any], bool]) -> str | None:
    # IPython's own names for results start with an underscore.
    names = (name for name, value in list(user_namespace().items()) if matches(value))
    return next((name for name in names if not name.startswith("_")), None)


def notebook_name(thing: object) -> str | None:
    return name_where(lambda value: value is thing)
