"""``tfnb.patch_keras``, and the same repair for tfnb's own processes. Importing this imports no TensorFlow."""

import functools
import importlib
from types import ModuleType

import wrapt

from .._util import settings
from . import reports


def patch_keras() -> None:
    """Makes Keras 3's ``fit``, ``evaluate`` and ``predict`` work under both multi-worker strategies, in any program.

    Call it before making the model. It imports nothing, and takes effect when Keras is imported, or at once if it
    has been. tfnb's own kernels, tasks and scripts need no call. With ``TFNB_PATCH_KERAS=0`` it does nothing.
    """
    if settings.patch_keras():
        reports.was_asked_for()
        install()


@functools.cache
def install() -> None:
    """Repairs Keras when it is imported. The repairs read TFNB_PATCH_KERAS again each time that they would act."""
    wrapt.register_post_import_hook(_repair, "keras")


def _repair(keras: ModuleType) -> None:
    if not str(getattr(keras, "__version__", "")).startswith(("1.", "2.")) and _runs_on_tensorflow(keras):
        importlib.import_module("tfnb._keras.repairs").install()


def _runs_on_tensorflow(keras: ModuleType) -> bool:
    return hasattr(keras, "backend") and keras.backend.backend() == "tensorflow"
