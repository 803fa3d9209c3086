"""What the two ends of a link agree on."""

from __future__ import annotations

import json

from .._version import __version__

BEAT_INTERVAL = 1.0
# The agent's first line. Whatever comes before it is a login script's.
OPENING = b"tfnb-agent-speaking"
OTHER_VERSION = "tfnb-is-version"
# This must run in any Python, and with any version of tfnb.
_BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); import tfnb; "
    f"tfnb.__version__ == {json.dumps(__version__)} or sys.exit({json.dumps(OTHER_VERSION + ' ')} + tfnb.__version__); "
    "import tfnb._remote.agent; tfnb._remote.agent.main()"
)
AGENT_ARGUMENTS = ("-c", _BOOTSTRAP)
