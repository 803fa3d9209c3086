"""What the magics share."""

from __future__ import annotations

from typing import Any

from IPython.core.magic import Magics

from . import line as lines


class TfnbMagics(Magics):
    def _namespace(self, local_ns: dict[str, Any] | None) -> dict[str, Any]:
        """The notebook's names, and the local ones when the magic stands in a function."""
        return {**self.shell.user_ns, **(local_ns or {})}

    def _words(self, line: str, local_ns: dict[str, Any] | None) -> list[str]:
        return lines.split(line, self._namespace(local_ns))


def cell_number(shell: Any) -> int:
    """The n of the running cell's In[n]. Releases of IPython differ in when they advance execution_count."""
    running = shell.displayhook.exec_result
    return running.execution_count if running and running.execution_count else shell.execution_count
