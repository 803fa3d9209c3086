"""Short digests of data, by which workers compare what they hold without sending it."""

import os
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._tf.tensors import contents_of

SAMPLE = 1024  # rows

_WORDS_AT_ONCE = 1 << 20
_ODD = 0x9E3779B97F4A7C15


class Fingerprint(NamedTuple):
    """What is compared of an array or a list."""

    rows: str  # the same for the same rows in any order
    order: str
    is_constant: bool  # whether all rows are equal


def fingerprint(data: Any) -> Fingerprint:
    hashes = _mixed(_row_hashes(data))
    rows = f"{len(hashes)}:{hashes.sum():x}"
    return Fingerprint(rows, f"{zlib.crc32(hashes):x}", bool((hashes == hashes[:1]).all()))


def shape_of(data: Any) -> tuple[int | None, ...]:
    return tuple(data.shape) if hasattr(data, "shape") else (len(data),)


def every(data: Any, start: int, step: int) -> Any:
    """``data[start::step]``, by position also for pandas."""
    return getattr(data, "iloc", data)[start::step]


def sample(data: Any, start: int = 0, step: int = 1) -> Any:
    """About `SAMPLE` rows of ``data[start::step]``, evenly spread."""
    return every(data, start, step * max(1, (shape_of(data)[0] or 0) // (step * SAMPLE)))


def _row_hashes(data: Any) -> Any:
    if isinstance(data, tf.RaggedTensor):
        return _sums(_row_hashes(data.values), data.value_rowids().numpy(), int(data.nrows()))
    if isinstance(data, tf.SparseTensor):
        places = data.indices.numpy()
        return _sums(_row_hashes(data.values) + _row_hashes(places[:, 1:]), places[:, 0], int(data.dense_shape[0]))
    if hasattr(data, "tocoo"):  # SciPy's
        entries = data.tocoo()
        return _sums(_row_hashes(entries.data) + _row_hashes(entries.col), entries.row, entries.shape[0])
    if hasattr(data, "shape") or hasattr(data, "__array__"):
        array = contents_of(data) if isinstance(data, tf.Tensor) else np.asarray(data)
        if not array.dtype.hasobject:
            return _hashes_of_bytes(array)
        data = array.tolist()
    return np.fromiter(map(_hash, data), np.uint64)


def _hashes_of_bytes(array: Any) -> Any:
    hashes = np.zeros(len(array), np.uint64)
    if row_bytes := array[:1].nbytes:
        word = next(size for size in (8, 4, 2, 1) if row_bytes % size == 0)
        weights = _mixed(np.arange(1, row_bytes // word + 1, dtype=np.uint64)) | np.uint64(1)
        rows = max(1, _WORDS_AT_ONCE // len(weights))
        for start in range(0, len(array), rows):
            words = np.frombuffer(array[start : start + rows].tobytes(), f"u{word}").astype(np.uint64)
            words ^= words >> np.uint64(32)  # round floats differ only in high bits, which a product would lose
            hashes[start : start + rows] = words.reshape(-1, len(weights)) @ weights
    return hashes


def _hash(row: Any) -> int:
    """A hash that is the same in every process. An object of another kind counts only by its type."""
    if isinstance(row, bytes):
        return zlib.crc32(row)
    if isinstance(row, str | int | float | np.generic | os.PathLike):
        return _hash(str(row).encode(errors="backslashreplace"))
    if isinstance(row, np.ndarray) or (isinstance(row, tf.Tensor) and hasattr(row, "numpy")):
        array = np.asarray(row)
        return _hash(array.tolist() if array.dtype.hasobject else array.tobytes())
    if isinstance(row, list | tuple | Mapping):
        return _hash(str([_hash(item) for item in (row.items() if isinstance(row, Mapping) else row)]))
    return _hash(type(row).__name__)


def _sums(hashes: Any, rows: Any, count: int) -> Any:
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, rows, _mixed(hashes))
    return sums


def _mixed(hashes: Any) -> Any:
    """Scrambles the bits, so that different sets of numbers have different sums."""
    for _ in range(2):
        hashes = (hashes + np.uint64(1)) * np.uint64(_ODD)
        hashes ^= hashes >> np.uint64(32)
    return hashes
