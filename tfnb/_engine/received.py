"""What a task has received from the notebook, and what of it the task keeps when more arrives.

A function's dependency is replaced only if the notebook has changed it and the task has not.
"""

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import control, digests, serialize
from .digests import Digest


@dataclass
class _Record:
    """A name or a class, as the notebook sent it and as it arrived."""

    sent: Digest
    arrived: Digest | None  # None for a name that the task defined first
    variables: weakref.WeakValueDictionary[str, Any] = field(default_factory=weakref.WeakValueDictionary)
    reported: Digest | None = None  # the notebook's state at the last notice of a conflict


_records: dict[str, _Record] = {}  # by name, or by the token of a class
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def receive(namespace: dict[str, Any], serialized: serialize.Serialized) -> Any:
    """Unpickles a function, or a dict of pushed names, and sets those names and the globals that functions use."""
    manifest: serialize.Manifest = serialized[1]
    kept, conflicts = _choose(namespace, manifest)
    arriving = {name: sent for name, sent in (manifest.dependencies | manifest.pushed).items() if name not in kept}
    receiver = serialize.Receiver(serialized, namespace, kept, _held_variables(namespace, manifest))
    before = {name: namespace[name] for name in arriving if name in namespace}
    try:
        value = receiver.load_whole()
        namespace.update({name: value[name] for name in manifest.pushed})
        records = {name: _record(sent, digests.of_value(namespace[name]), receiver) for name, sent in arriving.items()}
        for token, kind in receiver.classes.items():
            records[token] = _record(manifest.classes[token], digests.of_class(kind), receiver)
    except BaseException:
        for name in arriving.keys() - before.keys():
            namespace.pop(name, None)
        namespace.update(before)
        raise
    _records.update(records)
    _classes.update(receiver.classes)
    if "tensorflow" in sys.modules:
        from .._tf.keras_copies import prefer_for_loading

        for name in manifest.pushed:
            prefer_for_loading(namespace[name])
    # Only an answer ensures that the notice is shown before the request ends.
    (control.ask if conflicts else control.post)("kept", names=sorted(conflicts))
    return value


def _choose(namespace: dict[str, Any], manifest: serialize.Manifest) -> tuple[set[str], set[str]]:
    """The names and tokens that the task keeps, and the names of those that both sides have changed."""
    kept, conflicts = set(), set()

    def consider(key: str, name: str, sent: Digest, digest: Callable[[Any], Digest], value: Any) -> None:
        record = _records.setdefault(key, _Record(sent, None))
        if sent == record.sent and sent.checksum is not None:
            kept.add(key)
        elif not record.arrived or record.arrived.checksum is None or digest(value) != record.arrived:
            kept.add(key)
            if sent not in (record.sent, record.reported):
                conflicts.add(name)
            record.reported = sent

    for name, sent in manifest.dependencies.items():
        if name in namespace and name not in manifest.pushed:
            consider(name, name, sent, digests.of_value, namespace[name])
    for token, sent in manifest.classes.items():
        if (kind := _classes.get(token)) is not None and token not in manifest.pushed_classes:
            consider(token, kind.__name__, sent, digests.of_class, kind)
    return kept, conflicts


def _held_variables(namespace: dict[str, Any], manifest: serialize.Manifest) -> dict[str, Any]:
    """The variables that a new dependency shares with what the task has, as an optimizer does with its model.

    Those that are pushed, or that the notebook has changed, arrive as new copies.
    """
    pushed = [*manifest.pushed.values(), *(manifest.classes[token] for token in manifest.pushed_classes)]
    fresh = {key for sent in pushed for key in sent.variables}
    now = {key: checksum for sent in manifest.dependencies.values() for key, checksum in sent.variables.items()}
    return {
        key: variable
        for name, record in _records.items()
        if record.arrived and name in namespace and id(namespace[name]) == record.arrived.identity
        for key, variable in record.variables.items()
        if key not in fresh and now.get(key) == record.sent.variables[key]
    }


def _record(sent: Digest, arrived: Digest, receiver: serialize.Receiver) -> _Record:
    variables = {key: receiver.copies.variables[key] for key in sent.variables if key in receiver.copies.variables}
    return _Record(sent, arrived, weakref.WeakValueDictionary(variables))
