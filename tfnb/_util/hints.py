"""Short explanations of TensorFlow's well-known cluster errors, chosen by their text."""

from __future__ import annotations

import re
import traceback

_HINTS = [
    (
        r"Unable to find the relevant tensor remote_handle|contains an invalid device"
        r"|Unable to find a context_id|No worker known as",
        "A value that this call uses lived on a task that has since been restarted or stopped. "
        "Run the cell that made it again.",
    ),
    (
        r"Session \w+ is not found|Graph handle is not found|Session handle is not found",
        "A task that this session used was restarted. Make a new Session, and initialise or restore the "
        "variables that the task held.",
    ),
    (
        r"Could not find variable .*(?:deleted|uninitialized)",
        "In a TF1 graph, a variable exists on its task only once its initializer has run there, and until that "
        "task restarts. TF1 graphs share no variables with eager code.",
    ),
    (
        r"Trying to access resource .* located in device",
        "An op that takes a variable's handle must run on that variable's device, and jit_compile=True puts "
        "a whole function on one device. Read the variable first, or compile only the local part.",
    ),
    (
        r"Cannot assign a device for operation|Could not satisfy device specification|unknown device",
        "No running task has the device that was asked for. %tfcluster status lists the tasks and devices.",
    ),
    (
        r"failed to connect to all addresses|Socket closed|Connection reset by peer",
        "The connection to a task broke. %tfcluster status shows whether it is still running.",
    ),
]

_KERAS_FIT = (
    r"Attempt to convert a value \(PerReplica|pass this dataset to `?ClusterCoordinator.create_per_worker_dataset"
)
_KERAS_FIT_HINT = (
    "Keras 3's fit does not work under multi-worker or parameter-server strategies. Either write a custom loop "
    "with strategy.run, which works with Keras 3, or start the cluster with --legacy-keras and use tf.keras."
)


def keras_hint_for(error: BaseException) -> str | None:
    """These two are a ValueError and a NotImplementedError, so they pass by the hooks on OpError."""
    frames = traceback.walk_tb(error.__traceback__)
    from_keras_3 = any(frame.f_globals.get("__name__", "").startswith("keras.") for frame, _ in frames)
    return _KERAS_FIT_HINT if from_keras_3 and re.search(_KERAS_FIT, str(error)) else None


def hint_for(message: str) -> str | None:
    return next((hint for pattern, hint in _HINTS if re.search(pattern, message)), None)
