"""``--legacy-keras`` in the notebook's own process."""

import importlib
import importlib.util
import os
import sys

from .._errors import Error

_VARIABLE = "TF_USE_LEGACY_KERAS"
_switched = False  # by tfnb; a user's own setting is left alone


def require_legacy_keras() -> None:
    if not importlib.util.find_spec("tf_keras"):
        raise Error(
            "--legacy-keras needs the package tf-keras, which is not installed.",
            "In tfnb's folder, run: pip install '.[legacy-keras]'",
        )


def use_legacy_keras(wanted: bool) -> None:
    """Makes ``tf.keras`` tf-keras or Keras 3, here and on tasks, which inherit the variable."""
    global _switched
    if wanted == _switched or (wanted and os.environ.get(_VARIABLE) in ("1", "true", "True")):
        return
    _switched = wanted
    if wanted:
        os.environ[_VARIABLE] = "1"
    else:
        os.environ.pop(_VARIABLE, None)
    if "tensorflow" in sys.modules:
        importlib.import_module("tensorflow")  # an interrupted start may still be importing it
        from .._tf import modules

        modules.choose_keras(wanted)
