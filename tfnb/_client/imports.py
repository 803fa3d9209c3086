"""A quicker ``import tensorflow``."""

from __future__ import annotations

import gc
import importlib
import sys


def import_tensorflow() -> None:
    """A fifth of the import's time goes to collections that find next to no garbage, so they are put off."""
    paused = gc.isenabled() and "tensorflow" not in sys.modules
    if paused:
        gc.disable()
    try:
        importlib.import_module("tensorflow")
    finally:
        if paused:
            if not gc.get_freeze_count():  # else this would undo someone's freeze
                # Together these move every object to the oldest generation, unscanned.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
