"""Digests that show whether a value has changed. One can be compared only with others of the same process."""

import pickle
import sys
import types
import zlib
from typing import Any, NamedTuple

import cloudpickle

_CLASS_CACHES = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")


class Digest(NamedTuple):
    """The state of a value, without the globals that its functions use, or the attributes of its classes."""

    identity: int
    checksum: int | None  # None if the value can't be pickled
    variables: dict[str, int]  # the checksums of its TensorFlow variables, by key


def of_value(value: Any) -> Digest:
    identity = 0 if type(value) in (int, float, complex, str, bytes) else id(value)
    return Digest(identity, *_checksums(value))


def of_class(kind: type) -> Digest:
    return Digest(id(kind), *_checksums({k: v for k, v in vars(kind).items() if k not in _CLASS_CACHES}))


def _checksums(value: Any) -> tuple[int | None, dict[str, int]]:
    checksum = _Checksum()
    pickler = _Pickler(checksum)
    try:
        pickler.dump(value)
    except Exception:
        return None, {}
    return checksum.value, pickler.variables


class _Checksum:
    """A file that keeps only the CRC of what is written."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(data.raw() if isinstance(data, pickle.PickleBuffer) else data, self.value)


class _Pickler(cloudpickle.Pickler):
    """A pickler whose output is the same for an unchanged value. It can't be unpickled."""

    def __init__(self, checksum: _Checksum) -> None:
        super().__init__(checksum, protocol=5, buffer_callback=checksum.write)
        self.variables: dict[str, int] = {}
        self._tensorflow = None
        if "tensorflow" in sys.modules:
            from .._tf.copies import Reducer

            self._tensorflow = Reducer(self._reduce_variable, for_digest=True)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is tuple:
            return NotImplemented
        if issubclass(kind, type | types.ModuleType | types.MemberDescriptorType):
            return _standing_for(id(value))
        if kind is types.FunctionType:
            parts = (hash(value.__code__), value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value))
            return _standing_for(*parts) if "__main__" in (value.__module__, None) else self._other_function(value)
        return self._tensorflow.reduce(value) if self._tensorflow else NotImplemented

    def _other_function(self, function: types.FunctionType) -> Any:
        # A library's module-level function may close over caches.
        closure = function.__closure__ if "<" in function.__qualname__ else None
        return _standing_for(hash(function.__code__), closure)

    def _reduce_variable(self, key: str, *description: Any) -> Any:
        self.variables[key] = _checksums(description[0])[0] or 0
        return _standing_for(key, self.variables[key])


def _standing_for(*parts: Any) -> Any:
    return tuple, (), parts  # as state, so that the parts may refer to the value
