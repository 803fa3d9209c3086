"""``%%tfplacement`` and ``%tfvars``. Tasks load this module too, when a cell of theirs first needs it."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.core.magic import cell_magic, line_magic, magics_class, needs_local_scope, no_var_expand
from IPython.display import display

from .._errors import Error
from .._placement import inventory
from .._placement.report import PlacementReport
from .._placement.tracing import trace_placement
from .._views.placement.page import report_bundle
from .._views.variables import variables_bundle
from . import line as lines
from .base import TfnbMagics
from .bodies import first_line, run_body


@magics_class
class PlacementMagics(TfnbMagics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        shell.display_formatter.mimebundle_formatter.for_type(PlacementReport, report_bundle)

    @no_var_expand
    @needs_local_scope
    @cell_magic
    def tfplacement(self, line: str, cell: str, local_ns: dict[str, Any] | None = None) -> Any:
        """Run this cell once, and show what ran where, what crossed the network, and what to change.

        ::

            %%tfplacement -o report
            with tf.device("/job:worker/task:1"):
                y = tf.ones([8, 784]) @ w

        -o NAME keeps the report, with its ops, transfers and findings, under that name.
        """
        __tracebackhide__ = True
        parser = lines.Parser("%%tfplacement [-o NAME]")
        parser.add_argument("-o", "--output")
        name = parser.parse(self._words(line, local_ns), at_most=0).output
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            parser.error(f"{name!r} can't be the name of a report")
        report = None
        try:
            with trace_placement() as report:
                value = run_body(self.shell, f"%%tfplacement {line}", cell)
        except Exception:
            if report and (report.ops or report.findings):
                self._present(report, cell, name)
            elif report and name:
                self.shell.user_ns[name] = report
            raise
        self._present(report, cell, name)
        return value

    def _present(self, report: PlacementReport, cell: str, name: str | None) -> None:
        report.source = dict(enumerate(cell.rstrip().split("\n"), first_line() + 1))
        if name:
            self.shell.user_ns[name] = report
        display(report_bundle(report), raw=True)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfvars(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """List the live variables, with their tasks and sizes. No value is fetched.

        ::

            %tfvars
            %tfvars model

        These are the notebook's variables, on whichever task. Those of task cells and TF1 graphs are not listed.
        """
        __tracebackhide__ = True
        name = lines.Parser("%tfvars [OBJECT]").parse(self._words(line, local_ns), at_most=1).text
        if not name:
            display(variables_bundle(inventory.variables()), raw=True)
            return
        try:
            holder = eval(name, self._namespace(local_ns))
        except Exception as error:
            raise Error(f"`{name}` failed: {type(error).__name__}: {error}", "Usage: %tfvars [OBJECT]") from None
        display(variables_bundle(inventory.variables_in(holder, name)), raw=True)


def load_ipython_extension(shell: Any) -> None:
    shell.register_magics(PlacementMagics)
