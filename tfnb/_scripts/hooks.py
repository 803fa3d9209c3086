"""Installs the patches of a script's process, there and in its Python children."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import wrapt

from .._keras import install as keras_repair
from .._net import firewall
from .._util import threads

_TF1 = "TFNB_RUN_TF1"
_POLL = 0.001


def export_to_children(tf1: bool) -> None:
    """Sets the variables that make `install` run in every child of this same Python installation."""
    search_path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    os.environ["TFNB_RUN_PREFIX"] = sys.prefix
    os.environ[_TF1] = "1" if tf1 else ""


def install() -> None:
    """Patches TensorFlow and Keras when they are imported, or at once if they have been."""
    keras_repair.install()
    wrapt.register_post_import_hook(lambda _: _patch_tensorflow(), "tensorflow")


def _patch_tensorflow() -> None:
    from .._tf import modules, servers

    servers.watch_ports(_restrict, _restricting)
    servers.refuse_all_reduce_beside_ps()
    if os.environ.get(_TF1):
        modules.alias_v1()


def _restrict(port: int) -> None:
    if not firewall.restrict(f":{port}"):
        print(f"tfnb: {exposure_warning(port)}", file=sys.stderr)


@contextlib.contextmanager
def _restricting(port: int) -> Iterator[None]:
    """Restricts the port as soon as it opens, while the calling thread waits inside TensorFlow."""
    returned = threads.Flag()

    def watch() -> None:
        while not firewall.restrict(f":{port}") and not returned.wait(_POLL):
            pass

    watcher = threads.spawn("restrict", watch)
    try:
        yield
    finally:
        returned.set()
        watcher.join()
    if port:
        _restrict(port)


def exposure_warning(port: int) -> str:
    return (
        f"Port {port} is open to other hosts, and anyone who reaches it can run code as you. Keeping it to this "
        "host needs Linux 5.7 or later: use a firewall, or a network that you trust."
    )
