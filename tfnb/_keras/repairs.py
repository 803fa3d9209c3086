"""Installs all the repairs, or none of them."""

import importlib
from typing import Any

import keras

from .._tf import strategies
from .._util import settings
from . import internals, reports

TESTED = "3.16"
_REPAIRS = ("trainer", "scopes", "conversions", "counters", "embeddings", "partitions")


def install() -> None:
    if not (difference := internals.difference()):
        for name in _REPAIRS:
            importlib.import_module(f"{__package__}.{name}").install()
        return

    def say_so(strategy: Any) -> None:
        if settings.patch_keras() and strategies.is_chief(strategy):
            reports.notify(
                f"Keras {keras.__version__} was left as it is, because {difference}. So its fit may fail or be wrong "
                f"under this strategy. Install a release that tfnb can repair: pip install 'keras=={TESTED}.*'",
                once=True,
            )

    strategies.on_each_multi_worker_strategy(say_so)
