"""The devices that TensorFlow and Keras choose when the user names none: this process's own, as with no cluster."""

from typing import Any

import tensorflow as tf
import wrapt
from tensorflow.python.distribute import mirrored_strategy
from tensorflow.python.eager import context

from .._patches.catalogue import DEFAULT_DEVICES, KERAS_DEVICES


def keep_local() -> None:
    """Keeps the tasks' devices out of those choices, in the notebook's process."""
    DEFAULT_DEVICES.wrap(mirrored_strategy, "all_local_devices", _mirrored_devices)
    DEFAULT_DEVICES.wrap(context.Context, "num_gpus", lambda _, self: len(_own("GPU")))
    wrapt.register_post_import_hook(
        lambda module: KERAS_DEVICES.wrap(module, "list_devices", _keras_devices),
        "keras.src.backend.tensorflow.distribution_lib",
    )


def _own(kind: str | None = None) -> list[Any]:
    # TensorFlow leaves the job "localhost", which is the notebook's, out of these names.
    return [device for device in tf.config.list_logical_devices(kind) if not device.name.startswith("/job:")]


def _mirrored_devices(_: Any, num_gpus: int | None = None) -> list[Any]:
    return _own("GPU")[:num_gpus] or _own("CPU")


def _keras_devices(_: Any, device_type: str | None = None) -> list[str]:
    own = _own(device_type.upper() if device_type else None)
    accelerators = [device for device in own if device.device_type != "CPU"]
    return [device.name.removeprefix("/device:").lower() for device in accelerators or own]
