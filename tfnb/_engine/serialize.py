"""Pickles values for the way between the notebook and a task."""

import functools
import importlib
import io
import linecache
import marshal
import pickle
import sys
import types
import uuid
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from . import digests
from .digests import Digest

Serialized = Sequence[Any]  # a pickle, its Manifest, then buffers that travel uncopied

_OUT_OF_BAND_BYTES = 1 << 20
_MOST_BUFFERS = 48  # ipyparallel sends a list's items separately only below 64 of them
_LIBRARIES = ("keras", "tf_keras", "tensorflow")  # whose inner functions keep their module's globals
_DISPATCHERS = ("_tf_type_based_dispatcher", "_tf_fallback_dispatchers")
_RECEIVER, _NAMESPACE = "<receiver>", "<namespace>"

# A class that travels by value has the same token in every process.
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_sent_classes: set[type] = set()  # kept alive, because a task sends back only the token
_own_tokens: set[str] = set()  # of the classes that were defined in this process


@dataclass
class Manifest:
    """What the receiver needs before it unpickles. Only the notebook sends digests."""

    sources: dict[str, list[str]] = field(default_factory=dict)
    pushed: dict[str, Digest] = field(default_factory=dict)
    dependencies: dict[str, Digest] = field(default_factory=dict)  # the notebook's names that its functions use
    classes: dict[str, Digest] = field(default_factory=dict)  # by token
    pushed_classes: set[str] = field(default_factory=set)


class _Pickler(cloudpickle.Pickler):
    """A pickler that also takes TensorFlow's and Keras's objects, and notes the source and globals of functions."""

    def __init__(self, file: io.BytesIO, namespace: dict[str, Any] | None, **options: Any) -> None:
        super().__init__(file, protocol=5, **options)
        self.manifest = Manifest()
        self._namespace = namespace
        self._stand_ins: dict[int, str] = {}  # by id: objects for which the receiver puts in its own
        self._receiver = object()
        self._stand_ins[id(self._receiver)] = _RECEIVER
        self._latest: object = None
        self._tensorflow = None
        if namespace is not None:
            self._share_globals(namespace, _NAMESPACE)
        if "tensorflow" in sys.modules:
            from .._tf.copies import Reducer

            self._tensorflow = Reducer(lambda *description: (_variable, (self._receiver, *description)))

    def dump_whole(self, value: Any) -> None:
        """Writes the value, then the calls that complete it, then None."""
        try:
            self.dump(value)
            if self._tensorflow:
                for step in self._tensorflow.keras.last_steps():
                    self.dump(step)
            self.dump(None)
        except Exception as error:
            if self._tensorflow and (holder := self._tensorflow.keras.holder_of(self._latest)):
                raise pickle.PicklingError(f"{error} (in the attribute {holder})") from None
            raise

    def persistent_id(self, value: object) -> str | None:
        return self._stand_ins.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        self._latest = value
        if self._tensorflow and (reduction := self._tensorflow.reduce(value)) is not NotImplemented:
            return reduction
        if kind is types.CodeType:
            # cloudpickle would drop the file name. AutoGraph and tracebacks need it, and the source too,
            # since a notebook's cells are on no disk.
            self.manifest.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if kind is types.FunctionType:
            return self._reduce_function(value)
        if kind is types.MethodType:
            return self._reduce_method(value)
        return self._reduce_class(value) if issubclass(kind, type) else NotImplemented

    def _share_globals(self, names: dict[str, Any], owner: str) -> None:
        # cloudpickle gives functions this dict for globals, and persistent_id swaps in the receiver's.
        self._stand_ins[id(self.globals_ref.setdefault(id(names), {}))] = owner

    def _reduce_function(self, function: types.FunctionType) -> Any:
        module = str(function.__globals__.get("__name__"))
        is_librarys = module.partition(".")[0] in _LIBRARIES and module in sys.modules
        if is_librarys:
            self._share_globals(function.__globals__, module)
        if (reduction := super().reducer_override(function)) is NotImplemented:
            return reduction
        make, arguments, state, _, _, fill = reduction
        used = {}
        if is_librarys:
            state[1]["__globals__"] = {}
            # A wrapper of an op, as in tf-keras's layer for `a + b`, has the op's attributes but never reads these.
            state = {name: item for name, item in state[0].items() if name not in _DISPATCHERS}, state[1]
        elif function.__globals__ is self._namespace:
            used, state[1]["__globals__"] = state[1]["__globals__"], {}
            for name in used.keys() - self.manifest.dependencies.keys():
                self.manifest.dependencies[name] = self.manifest.pushed.get(name) or digests.of_value(used[name])
        if self._tensorflow:
            self._tensorflow.keras.note_registration(function)
        return make, arguments, (self._receiver, fill, state, used), None, None, _fill_function

    def _reduce_method(self, method: types.MethodType) -> Any:
        """Sends a method of the notebook's class back by name, so that the copy runs the notebook's code."""
        name = getattr(method.__func__, "__name__", "")
        for kind in type(method.__self__).__mro__:
            if vars(kind).get(name) is method.__func__ and self._is_receivers(kind):
                return _bound, (kind, name, method.__self__)
        return NotImplemented

    def _is_receivers(self, kind: type) -> bool:
        return self._namespace is None and kind in _tokens and _tokens[kind] not in _own_tokens

    def _reduce_class(self, kind: type) -> Any:
        if self._is_receivers(kind):
            return _sent_class, (_tokens[kind],)
        reduction = super().reducer_override(kind)
        if reduction is NotImplemented or len(reduction) < 6:
            return reduction
        if kind not in _tokens:
            _tokens[kind] = uuid.uuid4().hex
            _own_tokens.add(_tokens[kind])
        token = _tokens[kind]
        if self._namespace is not None:
            _sent_classes.add(kind)
            self.manifest.classes[token] = digests.of_class(kind)
        if self._tensorflow:
            self._tensorflow.keras.note_registration(kind)
        make, arguments, state, _, _, fill = reduction
        return make, arguments, (self._receiver, fill, state, token), None, None, _fill_class


class Receiver(pickle.Unpickler):
    """An unpickler that gives the notebook's functions `namespace` for globals.

    It leaves alone the `kept` names and classes, and uses the `held` variables in place of new copies.
    """

    def __init__(
        self,
        serialized: Serialized,
        namespace: dict[str, Any] | None = None,
        kept: Collection[str] = (),
        held: Mapping[str, Any] | None = None,
    ) -> None:
        data, self._manifest, *buffers = serialized
        writable = [bytearray(buffer) if memoryview(buffer).readonly else buffer for buffer in buffers]
        super().__init__(io.BytesIO(data), buffers=writable)
        self.namespace, self.kept, self._held = namespace, kept, held or {}
        self.classes: dict[str, type] = {}  # those whose attributes it has set, by token

    @functools.cached_property
    def copies(self) -> Any:
        from .._tf.variable_copies import Copies

        return Copies(self._held)

    @property
    def has_variables(self) -> bool:
        return "copies" in vars(self)

    def persistent_load(self, owner: Any) -> Any:
        if owner == _RECEIVER:
            return self
        return self.namespace if owner == _NAMESPACE else vars(importlib.import_module(owner))

    def load_whole(self) -> Any:
        for filename, lines in self._manifest.sources.items():
            remember_source(filename, lines)
        try:
            value = self.load()
            while step := self.load():
                function, *arguments = step
                function(self.copies, *arguments)
        finally:
            self.memo = {}  # it refers to this object, and would keep every copy alive until the next collection
        return value


def _variable(receiver: Receiver, *description: Any) -> Any:
    return receiver.copies.variable(*description)


def _fill_function(function: Any, parts: tuple[Receiver, Any, Any, dict[str, Any]]) -> None:
    receiver, fill, state, used = parts
    fill(function, state)
    function.__globals__.update({name: value for name, value in used.items() if name not in receiver.kept})


def _fill_class(kind: type, parts: tuple[Receiver, Any, Any, str]) -> None:
    receiver, fill, state, token = parts
    # cloudpickle finds a class that it has met before, and would set all its attributes again.
    if kind not in _tokens or (token not in receiver.kept and token not in _own_tokens):
        fill(kind, state)
        _tokens[kind], receiver.classes[token] = token, kind


def _sent_class(token: str) -> type:
    """The notebook's own class, or a task's copy of it."""
    return next(kind for kind, its in list(_tokens.items()) if its == token)


def _bound(kind: type, name: str, instance: object) -> Any:
    return vars(kind)[name].__get__(instance)


def pack(value: Any, namespace: dict[str, Any] | None = None) -> Serialized:
    """Pickles a value. The notebook gives its `namespace`, and then a dict stands for the names that it pushes."""
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_BYTES or len(buffers) == _MOST_BUFFERS:
            return True
        buffers.append(buffer.raw())
        return False

    file = io.BytesIO()
    pickler = _Pickler(file, namespace, buffer_callback=keep_in_band)
    pushed = value if namespace is not None and type(value) is dict else {}
    pickler.manifest.pushed = {name: digests.of_value(item) for name, item in pushed.items()}
    pickler.dump_whole(value)
    classes = (item for item in pushed.values() if isinstance(item, type))
    pickler.manifest.pushed_classes = {_tokens[kind] for kind in classes if kind in _tokens}
    return [file.getvalue(), pickler.manifest, *buffers]


def unpack(serialized: Serialized) -> Any:
    return Receiver(serialized).load_whole()


def unpack_together(sent: Mapping[str, Serialized]) -> tuple[dict[str, Any], list[str], list[str]]:
    """Unpickles what several tasks sent, and combines the variables of which each worker has a part.

    Returns the values by task, the tasks that sent parts, and the variables that could not be combined.
    """
    receivers = {task: Receiver(serialized) for task, serialized in sent.items()}
    values = {task: receiver.load_whole() for task, receiver in receivers.items()}
    parts = {task: it.copies for task, it in receivers.items() if it.has_variables and it.copies.parts}
    if not parts:
        return values, [], []
    from .._tf.variable_copies import combine

    return values, list(parts), combine(list(parts.values()))


def remember_source(filename: str, lines: list[str]) -> None:
    if lines:
        # With no modification time, linecache never drops the entry for want of a file.
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
