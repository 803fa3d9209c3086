"""Tells whether a task cell is a new run of an earlier one."""

import difflib
from dataclasses import dataclass
from typing import Self

from .._engine.protocol import Request
from .._util.namespace import running_shell

_SIMILAR = 0.6
_COMPARED = 2000  # characters


@dataclass(frozen=True)
class Origin:
    """Where a request came from."""

    request: Request
    execution: object  # one run of one notebook cell
    cell_id: str | None  # JupyterLab, Notebook and VS Code send one

    @classmethod
    def of(cls, request: Request) -> Self:
        shell = running_shell()
        message = shell.kernel.get_parent() if hasattr(shell, "kernel") else {}
        execution = message.get("header", {}).get("msg_id") or (shell and shell.execution_count)
        return cls(request, execution, message.get("metadata", {}).get("cellId"))

    def is_rerun_of(self, earlier: Self) -> bool:
        """Whether it is the same notebook cell, run again."""
        return self._follows(earlier) and bool(self.cell_id) and self.cell_id == earlier.cell_id

    def may_be_rerun_of(self, earlier: Self) -> bool:
        """Whether it looks like the same cell, where the front end does not say."""
        if not self._follows(earlier) or (self.cell_id and earlier.cell_id):
            return False
        texts = earlier.request.text[:_COMPARED], self.request.text[:_COMPARED]
        return self.request.in_background or difflib.SequenceMatcher(None, *texts).ratio() > _SIMILAR

    def _follows(self, earlier: Self) -> bool:
        return self.request.action == "show" and self.execution != earlier.execution
