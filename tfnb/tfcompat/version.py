"""The TensorFlow releases whose private APIs this package is known to fit."""

from __future__ import annotations

import functools
import re
import warnings

import tensorflow as tf

OLDEST = (2, 20)
NEWEST = (2, 22)


@functools.cache
def warn_once_if_untested() -> None:
    if not OLDEST <= tuple(map(int, re.findall(r"\d+", tf.__version__)[:2])) <= NEWEST:
        oldest, newest = ("{}.{}".format(*release) for release in (OLDEST, NEWEST))
        warnings.warn(
            f"tfnb is tested with TensorFlow {oldest} to {newest}, and this is {tf.__version__}. "
            f"If the cluster misbehaves, run: pip install 'tensorflow=={newest}.*'",
            stacklevel=1,
        )
