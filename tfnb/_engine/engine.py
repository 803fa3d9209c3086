"""The ipyparallel engine of a task."""

from __future__ import annotations

import json
import logging
import signal
from typing import Any

from ipyparallel.engine.app import IPEngine
from traitlets.config import Config

from . import completion, control, debugger
from .protocol import TaskConfig
from .requests import interrupt_request

# The kernel decides when a start has taken too long, and can say why.
_REGISTRATION_TIMEOUT = 3600


class _Engine(IPEngine):
    def redirect_output(self, iopub_socket: Any) -> None:
        """Leaves text on descriptors 1 and 2: iopub loses a crash's last words, and misfiles C++ output."""
        # tqdm looks for this section, and would draw a widget in place of a bar that a pane can show.
        self.config.pop("IPKernelApp", None)

    def start_heartbeat(self, *_: Any) -> None:
        """The launcher reports a death at once, and a heartbeat would take a paused task for dead."""

    def init_signal(self) -> None:
        signal.signal(signal.SIGINT, interrupt_request)
        control.open_on(self.kernel)
        control.commands["names"] = completion.names
        debugger.install()
        self.kernel.pre_handler_hook = self.kernel.post_handler_hook = lambda: None


def run(config: TaskConfig, namespace: dict[str, Any]) -> None:
    settings = Config()
    settings.Session.session = config.engine_uuid
    settings.ProfileDir.location = config.profile_dir
    settings.HistoryManager.enabled = False
    settings.MagicsManager.lazy_magics = {"tfplacement": "tfnb._magics.placement"}
    engine = _Engine.instance(
        config=settings,
        user_ns=namespace,
        connection_info_env=json.dumps(config.connection),
        auto_create=True,
        enable_nanny=False,
        timeout=_REGISTRATION_TIMEOUT,
        log_level=logging.ERROR,
    )
    engine.initialize([])
    engine.start()
