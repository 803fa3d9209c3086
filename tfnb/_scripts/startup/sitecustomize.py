"""Prepares a script's Python children as the script itself was prepared. Its folder is on their PYTHONPATH.

Any Python that the script starts runs this, so it must do no harm in one that can't load tfnb.
"""

import os
import sys
from pathlib import Path


def _prepare() -> None:
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != here]
    if os.environ.get("TFNB_RUN_PREFIX") == sys.prefix:
        sys.path.insert(0, str(here.parents[2]))
        try:
            from tfnb._scripts import hooks
        finally:
            del sys.path[0]
        hooks.install()
    # The installation's own, which this file hides.
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


_prepare()
