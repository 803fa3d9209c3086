"""The process of a bare TensorFlow server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from . import adaptation
from .notes import Note


def run(settings: dict[str, Any]) -> None:
    adaptation.install()
    try:
        server = tf.distribute.Server(tf.train.ServerDef.FromString(bytes.fromhex(settings["server_def"])))
    except tf.errors.OpError as error:
        Note(status=1, error=error.message).write(Path(settings["note"]))
        os._exit(1)
    Note(joined=True).write(Path(settings["note"]))
    server.join()
