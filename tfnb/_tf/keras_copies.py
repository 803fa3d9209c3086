"""Pickles the objects of Keras 3 and tf-keras by their attributes, as Python pickles any other object.

Keras's own pickling saves a file and calls the constructors again. That needs ``get_config`` and a registration,
loses whatever is not a weight, and separates objects that share a layer or a variable.
"""

import collections
import importlib
import io
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.distribute_lib import _get_default_strategy

from .._errors import Error
from .variable_copies import Copies

PACKAGES = ("keras", "tf_keras")

# Traced functions, iterators and writers, which Keras makes again when it needs them, and what it starts with.
_RESET: dict[str, Any] = {
    **dict.fromkeys(("train_function", "test_function", "predict_function", "train_tf_function", "_adapt_function")),
    **dict.fromkeys(("_eval_epoch_iterator", "_eval_data_handler", "_cluster_coordinator", "_checkpoint")),
    "_writers": {},
    "_outbound_nodes": [],  # they lead to every other model that uses the layer
    "_outbound_nodes_value": [],
}
# What the last call has left.
_RESET_IN_KERAS_3: dict[str, Any] = {"_losses": [], "_loss_ids": set(), "_losses_override": []}
# What changes when an object is merely called, saved or built upon.
_TRACES_OF_USE = {
    *_RESET,
    *("_called", "_inbound_nodes", "_inbound_nodes_value", "_keras_history", "_keras_mask", "_parent_path"),
    *("_tracker", "_tracked", "_obj_reference_counts_dict", "_saved_model_inputs_spec", "_saved_model_arg_spec"),
    *("stop_predicting", "stop_evaluating", "_predict_counter", "_build_input_shape", "_build_shapes_dict"),
    *("_compiled_trainable_state", "_distribute_strategy", "_distribution_strategy"),
}
_BY_VARIABLE_KEY = (
    *("_trainable_variables_indices", "_weight_decay_by_var_key", "_var_to_optimizer_idx", "_index_dict", "_slots"),
    *("_exclude_from_weight_decay", "_exclude_from_weight_decay_cache"),
)
_CONTAINERS = (collections.OrderedDict, dict, list, set)


class KerasReducer:
    """Takes apart the Keras objects that one pickler meets."""

    def __init__(self, for_digest: bool = False) -> None:
        self.objects: list[Any] = []
        self._for_digest = for_digest
        self._nodes: list[Any] = []
        self._registered: list[tuple[str, str, Any, bool]] = []

    def reduce(self, value: Any) -> Any:
        kind = type(value)
        if kind is weakref.WeakKeyDictionary:
            return kind, (), None, None, iter(list(value.items()))
        if not _is_taken_apart(kind):
            return NotImplemented
        self.objects.append(value)
        if _is(value, "Node"):
            # Filled in later, and no part of a digest: following the nodes of a deep model would recurse too far.
            self._nodes.append(value)
            return _empty, (kind, _version(kind))
        container = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
        return _empty, (kind, _version(kind)), (self._state(value), container and container(value)), None, None, _fill

    def note_registration(self, definition: Any) -> None:
        """Has a function or class that travels by value arrive under its registered names."""
        for package in PACKAGES:
            if registry := sys.modules.get(f"{package}.src.saving.object_registration"):
                names, objects = _tables(registry)
                if name := names.get(definition):
                    self._registered.append((package, name, definition, True))
                self._registered += [(package, n, definition, False) for n, o in objects.items() if o is definition]

    def last_steps(self) -> Iterator[tuple[Any, ...]]:
        """The calls that complete the copies; each takes the `Copies` first. Pickling one may add others."""
        while self._nodes:
            node = self._nodes.pop()
            yield _fill_node, node, self._state(node)
        if self._registered:
            yield _register, self._registered
        if self.objects:
            yield _relink, self.objects, [value for value in self.objects if _is(value, "Functional")]

    def holder_of(self, part: object) -> str | None:
        """The attribute of a Keras object that holds `part`, in words."""
        found = ((value, name) for value in self.objects for name, held in vars(value).items() if held is part)
        return next((f"{type(value).__name__}.{name}" for value, name in found), None)

    def _state(self, value: Any) -> Any:
        state = value.__getstate__() if hasattr(type(value), "__setstate__") else vars(value)
        if not isinstance(state, dict):
            return state
        if self._for_digest:
            state = {k: v for k, v in state.items() if k not in _TRACES_OF_USE and not k.startswith("_self_")}
        reset = _RESET | (_RESET_IN_KERAS_3 if _package(type(value)) == "keras" else {})
        return {name: _attribute(value, name, held, reset) for name, held in state.items()}


def _package(kind: type) -> str | None:
    return next((name for base in kind.__mro__ if (name := str(base.__module__).partition(".")[0]) in PACKAGES), None)


def _is(value: Any, *names: str) -> bool:
    return any(base.__name__ in names and _package(base) for base in type(value).__mro__)


def _is_taken_apart(kind: type) -> bool:
    """Whether it is a class of Keras, or a subclass that has no pickling of its own, whose objects have a dict."""
    if not _package(kind) or not kind.__dictoffset__ or issubclass(kind, type | tuple | BaseException | tf.Variable):
        return False
    authors = (base for base in kind.__mro__ if vars(base).keys() & {"__reduce__", "__reduce_ex__"})
    return all(
        base in (object, *_CONTAINERS) or str(base.__module__).partition(".")[0] in PACKAGES for base in authors
    ) and not any(vars(base).get("__slots__") for base in kind.__mro__)


def _attribute(owner: Any, name: str, value: Any, reset: dict[str, Any]) -> Any:
    kind = type(value)
    if name in reset and (name != "_checkpoint" or _is(owner, "Model")):
        return type(reset[name])()
    if issubclass(kind, tf.distribute.Strategy) and name.startswith("_distribut"):
        return _NoStrategy() if _is(owner, "BaseOptimizer", "Optimizer") else None
    if (issubclass(kind, io.IOBase) and value.closed) or tf.is_symbolic_tensor(value):
        return None  # left by a fit or a traced call
    if name in ("_losses", "_updates") and kind is list:  # likewise, in tf-keras
        return [item for item in value if not tf.is_symbolic_tensor(item)]
    return value


class _NoStrategy:
    """Arrives as the default strategy, which is what an optimizer made outside any scope has."""

    def __reduce__(self) -> Any:
        return _get_default_strategy, ()


def _version(kind: type) -> str:
    return ".".join(sys.modules[str(_package(kind))].__version__.split(".")[:2])


def _empty(kind: type, version: str) -> Any:
    if version != _version(kind):
        package = str(_package(kind)).replace("_", "-")
        raise Error(
            f"An object of {package} {version} can't be copied into {package} {_version(kind)}.",
            f"Install the same {package} for the notebook and the tasks, or copy the model as a .keras file.",
        )
    base: Any = next((base for base in _CONTAINERS if issubclass(kind, base)), object)
    return base.__new__(kind)


def _fill(value: Any, parts: tuple[Any, Any]) -> None:
    state, items = parts
    # The base class's methods, because Keras's would track each item a second time.
    if isinstance(items, dict):
        for key, item in items.items():
            type(items).__setitem__(value, key, item)
    elif items:
        type(items).__init__(value, items)
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
    else:
        vars(value).update(state)


def _fill_node(_: Copies, node: Any, state: dict[str, Any]) -> None:
    vars(node).update(state)


def _tables(registry: Any) -> tuple[dict[Any, str], dict[str, Any]]:
    prefix = "" if hasattr(registry, "GLOBAL_CUSTOM_NAMES") else "_"
    return getattr(registry, f"{prefix}GLOBAL_CUSTOM_NAMES"), getattr(registry, f"{prefix}GLOBAL_CUSTOM_OBJECTS")


_received: dict[tuple[str, str], Any] = {}  # the registrations that came from another process


def _register(_: Copies, registered: list[tuple[str, str, Any, bool]]) -> None:
    for package, name, definition, is_its_name in registered:
        names, objects = _tables(importlib.import_module(f"{package}.src.saving.object_registration"))
        if is_its_name:
            names[definition] = name
        elif name not in objects or objects[name] is _received.get((package, name)):
            objects[name] = _received[package, name] = definition


def prefer_for_loading(definition: Any) -> None:
    """Makes a registered function or class the one that Keras loads under its name."""
    for package in PACKAGES:
        if registry := sys.modules.get(f"{package}.src.saving.object_registration"):
            names, objects = _tables(registry)
            for name in [name for known, name in names.items() if known is definition]:
                objects[name] = _received[package, name] = definition


def _relink(copies: Copies, objects: list[Any], functional: list[Any]) -> None:
    """Makes again what Keras keeps by an object's id or a variable's key, and what `_RESET` left out."""
    for value in objects:
        if _is(value, "Tracker"):
            value.stored_ids = {name: set(map(id, store)) for name, (_, store) in value.config.items()}
        elif _is(value, "Node"):
            _relink_node(value)
        elif _is(value, "BaseOptimizer", "_BaseOptimizer", "OptimizerV2"):
            _rekey(vars(value), copies)
        elif _is(value, "Model") and "_checkpoint" in vars(value):
            vars(value)["_checkpoint"] = tf.train.Checkpoint(root=weakref.ref(value))
    for model in functional:
        if not _is(model, "Functional"):  # Keras changes the bases of a class that passes inputs and outputs
            module = "keras.src.models.model" if _package(type(model)) == "keras" else "tf_keras.src.engine.training"
            importlib.import_module(module).inject_functional_model_class(type(model))
    for value in objects:
        if "_nodes_by_depth" in vars(value):
            _relink_graph(value)


def _relink_node(node: Any) -> None:
    if _package(type(node)) == "keras":
        inputs = node.input_tensors
    else:
        inputs = node._keras_inputs
        node.flat_input_ids = [str(id(tensor)) for tensor in inputs]
        node.flat_output_ids = [str(id(tensor)) for tensor in tf.nest.flatten(node.outputs)]
        places = [place for _, place in node._keras_inputs_ids_and_indices]
        node._keras_inputs_ids_and_indices = list(zip(node.flat_input_ids, places, strict=True))
    for tensor in inputs:
        if (source := getattr(tensor, "_keras_history", [None])[0]) is not None:
            source._outbound_nodes.append(node)


def _relink_graph(model: Any) -> None:
    if _package(type(model)) == "keras":
        from keras.src.ops.function import make_node_key

        nodes = [node for level in model._nodes_by_depth.values() for node in level]
        vars(model)["_nodes"] = {make_node_key(n.operation, n.operation._inbound_nodes.index(n)) for n in nodes}
    else:
        model._compute_tensor_usage_count()


def _rekey(attributes: dict[str, Any], copies: Copies) -> None:
    for name in attributes.keys() & _BY_VARIABLE_KEY:
        keyed = attributes[name]  # changed in place, because checkpoints refer to it
        for place, key in enumerate(list(keyed or ())):
            if isinstance(keyed, dict):
                item = keyed[key]
                del keyed[key]
                keyed[copies.new_key(key)] = item
            elif isinstance(keyed, set):
                keyed.remove(key)
                keyed.add(copies.new_key(key))
            else:
                keyed[place] = copies.new_key(key)
