"""``--legacy-keras`` in the notebook's own process."""

import importlib
import importlib.util
import os
import sys

from .._errors import Error
from .._launch import environment

_VARIABLE = "TF_USE_LEGACY_KERAS"


def require_legacy_keras() -> None:
    if not importlib.util.find_spec("tf_keras"):
        raise Error(
            "--legacy-keras needs the package tf-keras, which is not installed.",
            "In tfnb's folder, run: pip install '.[legacy-keras]'",
        )


def use_legacy_keras(wanted: bool) -> None:
    """Makes ``tf.keras`` tf-keras, here and on the tasks, which inherit the variable; or the user's choice again."""
    if wanted:
        if _is_legacy():
            return
        environment.set_for_cluster(_VARIABLE, "1")
    elif not environment.restore(_VARIABLE):
        return
    if "tensorflow" in sys.modules:
        importlib.import_module("tensorflow")  # an interrupted start may still be importing it
        from .._tf import modules

        modules.choose_keras(_is_legacy())


def _is_legacy() -> bool:
    return os.environ.get(_VARIABLE) in ("1", "true", "True")
