"""``%%tfprofile``."""

from __future__ import annotations

from typing import Any

from IPython.core.magic import cell_magic, magics_class, needs_local_scope, no_var_expand

from .._profile import record
from .._profile.result import Profile
from .._views.profile import show_profile
from . import line as lines
from .base import TfnbMagics
from .bodies import run_body
from .results import add_result_option, display_with


@magics_class
class ProfileMagics(TfnbMagics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        display_with(shell, Profile, show_profile)

    @no_var_expand
    @needs_local_scope
    @cell_magic
    def tfprofile(self, line: str, cell: str, local_ns: dict[str, Any] | None = None) -> Any:
        """Run this cell, and show one timeline of the notebook and the tasks: compute, transfers and waiting.

        ::

            %%tfprofile [TASKS] [-o NAME] [--limit SECONDS]
            for _ in range(50):
                coordinator.schedule(step)
            coordinator.join()

        To profile a task cell, put this line above its %%tftask line. With -o the profile is kept under that
        name, and NAME.save("trace.json") exports it for Perfetto. The first 30 s are recorded, or --limit.
        """
        __tracebackhide__ = True
        parser = lines.Parser("%%tfprofile [TASKS] [-o NAME] [--limit SECONDS]")
        add_result_option(parser)
        parser.add_argument("--limit", type=lines.seconds, default=record.DEFAULT_LIMIT)
        given = parser.parse(self._words(line, local_ns))
        result = Profile()
        try:
            with record.profile(given.text or None, limit=given.limit) as result:
                return run_body(self.shell, f"%%tfprofile {line}", cell)
        finally:
            if result.tasks:
                if given.result:
                    self.shell.user_ns[given.result] = result
                show_profile(result)
