"""The little that differs from plain Python in a script's process, and in its Python children."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import wrapt

from .._net import firewall
from .._util import threads

EXPOSED = (
    "tfnb: Port {port} is open to other hosts, and anyone who reaches it can run code as you. Keeping it to this "
    "host needs Linux 5.7 or later: use a firewall, or a network that you trust."
)
_TF1 = "TFNB_RUN_TF1"
_POLL = 0.001


def bequeath(tf1: bool) -> None:
    """Sets the variables that make `install` run in every child of this same Python installation."""
    search_path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    os.environ["TFNB_RUN_PREFIX"] = sys.prefix
    os.environ[_TF1] = "1" if tf1 else ""


def install() -> None:
    """Takes effect when TensorFlow is imported, or at once if it has been."""
    wrapt.register_post_import_hook(lambda _: _adapt_tensorflow(), "tensorflow")


def _adapt_tensorflow() -> None:
    from .._tf import servers, v1_alias

    servers.watch_ports(_confine, _confining)
    servers.refuse_all_reduce_beside_ps()
    if os.environ.get(_TF1):
        v1_alias.install()


def _confine(port: int) -> None:
    if not firewall.restrict(f":{port}"):
        print(EXPOSED.format(port=port), file=sys.stderr)


@contextlib.contextmanager
def _confining(port: int) -> Iterator[None]:
    """Confines the port as soon as it opens, while the calling thread waits inside TensorFlow."""
    returned = threads.Flag()

    def watch() -> None:
        while not firewall.restrict(f":{port}") and not returned.wait(_POLL):
            pass

    watcher = threads.spawn("confine", watch)
    try:
        yield
    finally:
        returned.set()
        watcher.join()
    if port:
        _confine(port)
