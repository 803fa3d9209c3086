"""The process of a bare TensorFlow server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from .._launch.status import Status
from . import hooks


def run(settings: dict[str, Any]) -> None:
    hooks.install()
    try:
        server = tf.distribute.Server(tf.train.ServerDef.FromString(bytes.fromhex(settings["server_def"])))
    except tf.errors.OpError as error:
        Status(status=1, error=error.message).write(Path(settings["note"]))
        os._exit(1)
    Status(joined=True).write(Path(settings["note"]))
    server.join()
