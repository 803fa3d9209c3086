"""Finds the arrays, lists and datasets that a function refers to, such as those that a generator reads."""

import collections
import gc
import os
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from .._tf.datasets import DATASETS
from .._tf.keras import is_keras
from .._util.frames import is_users

_MOST_OBJECTS = 2000
_MOST_MEMBERS = 16  # a longer list holds rows, not arrays of rows
_ROWS = (str, bytes, int, float, os.PathLike, np.generic, np.ndarray, tf.Tensor, list, tuple, dict)


def data_of(functions: Iterable[Any]) -> Iterator[Any]:
    """The data in the functions' closures and globals, and in the objects there, nearest first."""
    queue = collections.deque(functions)
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MOST_OBJECTS:
        if id(value := queue.popleft()) not in seen:
            seen[id(value)] = value
            if isinstance(value, DATASETS) or _has_rows(value):
                yield value
            queue.extend(_referents(value))


def _has_rows(value: Any) -> bool:
    if isinstance(value, list | range):
        return bool(value) and isinstance(value[0], _ROWS)
    if isinstance(value, tf.Tensor):
        return hasattr(value, "numpy") and bool(value.shape.rank) and value.dtype.is_numpy_compatible
    return (isinstance(value, np.ndarray) and value.ndim > 0) or hasattr(type(value), "iloc")


def _referents(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        names = _names_in(value.__code__) if is_users(value.__code__.co_filename) else ()
        named = [value.__globals__[name] for name in names if name in value.__globals__]
        return [*(value.__closure__ or ()), *(value.__defaults__ or ()), *named]
    if isinstance(value, type):
        methods = (method for method in vars(value).values() if isinstance(method, types.FunctionType))
        return [method for method in methods if is_users(method.__code__.co_filename)]
    if isinstance(value, list | tuple | set):
        return list(value) if len(value) <= _MOST_MEMBERS else []
    if isinstance(value, dict):
        return list(value.values()) if "__builtins__" not in value and len(value) < _MOST_OBJECTS // 10 else []
    if isinstance(value, (types.ModuleType, tf.Graph, tf.Tensor, tf.Module, *DATASETS)) or _has_rows(value):
        return []
    return [] if is_keras(value) and hasattr(type(value), "weights") else gc.get_referents(value)


def _names_in(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names_in(constant))]
