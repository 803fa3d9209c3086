"""What a task has received from the notebook, and what of it the task keeps when more arrives."""

from typing import Any

from . import serialize

# What the notebook put in the namespace. A name that holds anything else is the task's own.
_sent: dict[str, Any] = {}


def receive(namespace: dict[str, Any], serialized: serialize.Serialized) -> Any:
    """Unpickles a value. That also sets the globals that its functions use, unless the task has made its own."""
    for name in [name for name, value in _sent.items() if namespace.get(name) is not value]:
        del _sent[name]
    own = {name: value for name, value in namespace.items() if name not in _sent}
    try:
        return serialize.unpack(serialized, namespace)
    finally:
        namespace.update(own)
        _sent.update({name: value for name, value in namespace.items() if name not in own})


def receive_push(namespace: dict[str, Any], serialized: serialize.Serialized) -> None:
    """Unpickles a dict of values, and sets those names."""
    values = receive(namespace, serialized)
    namespace.update(values)
    _sent.update(values)
