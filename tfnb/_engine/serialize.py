"""Pickles values for the way between the notebook and a task."""

import io
import linecache
import marshal
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

import cloudpickle

Serialized = Sequence[Any]  # a pickle, the source files of its functions, then buffers that travel uncopied

_NAMESPACE = "namespace"
_OUT_OF_BAND_BYTES = 1 << 20
_MOST_BUFFERS = 48  # ipyparallel sends a list's items separately only below 64 of them


class _Pickler(cloudpickle.Pickler):
    """A pickler that also takes traced tf.functions, and collects the source of every function."""

    def __init__(self, file: io.BytesIO, namespace: dict[str, Any] | None, **options: Any) -> None:
        super().__init__(file, protocol=5, **options)
        self.sources: dict[str, list[str]] = {}
        self._globals: dict[str, Any] = {}
        if namespace is not None:
            # cloudpickle gives functions this dict for globals, and persistent_id swaps in the receiver's.
            self.globals_ref[id(namespace)] = self._globals

    def persistent_id(self, value: object) -> str | None:
        return _NAMESPACE if value is self._globals else None

    def reducer_override(self, value: Any) -> Any:
        if "tensorflow" in sys.modules:
            from .._tf.functions import reduce_function

            if (reduction := reduce_function(value)) is not NotImplemented:
                return reduction
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the file name. AutoGraph and tracebacks need it, and the source too,
            # since a notebook's cells are on no disk.
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(value: Any, namespace: dict[str, Any] | None = None) -> Serialized:
    """Pickles a value. Functions whose globals are `namespace` get the one given to `unpack` in its place."""
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_BYTES or len(buffers) == _MOST_BUFFERS:
            return True
        buffers.append(buffer.raw())
        return False

    file = io.BytesIO()
    pickler = _Pickler(file, namespace, buffer_callback=keep_in_band)
    pickler.dump(value)
    return [file.getvalue(), pickler.sources, *buffers]


def unpack(serialized: Serialized, namespace: dict[str, Any] | None = None) -> Any:
    data, sources, *buffers = serialized
    for filename, lines in sources.items():
        remember_source(filename, lines)

    class Unpickler(pickle.Unpickler):
        """An unpickler that gives functions the receiver's globals."""

        def persistent_load(self, _: Any) -> Any:
            return namespace

    writable = [bytearray(buffer) if memoryview(buffer).readonly else buffer for buffer in buffers]
    return Unpickler(io.BytesIO(data), buffers=writable).load()


def remember_source(filename: str, lines: list[str]) -> None:
    if lines:
        # With no modification time, linecache never drops the entry for want of a file.
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
