"""The TensorFlow releases whose private APIs this package is known to fit."""

from __future__ import annotations

import functools
import re
import warnings

import tensorflow as tf

OLDEST = (2, 20)
NEWEST = (2, 22)


def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", tf.__version__)[:2]))


@functools.cache
def warn_once_if_untested() -> None:
    if not OLDEST <= release() <= NEWEST:
        oldest, newest = ("{}.{}".format(*limit) for limit in (OLDEST, NEWEST))
        warnings.warn(
            f"tfnb is tested with TensorFlow {oldest} to {newest}, and this is {tf.__version__}. "
            f"If the cluster misbehaves, run: pip install 'tensorflow=={newest}.*'",
            stacklevel=1,
        )
