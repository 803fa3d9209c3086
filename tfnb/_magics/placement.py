"""``%%tfplacement`` and ``%tfvars``. A task loads this module too, when a cell of its own first needs it."""

from typing import Any

from .._errors import Error
from .._placement.inventory import variables
from .._placement.report import PlacementReport
from .._placement.tracing import trace_placement
from .._spec.command import Completes, Option, is_python_name
from .._views.cell_outputs import show
from .._views.placement.page import report_view
from .._views.variables import variables_view
from .base import Invocation, magic


@magic("%%tfplacement", Option("-o NAME", "keep the report under that name", "--output"), at_most=0)
def tfplacement(call: Invocation) -> Any:
    """Run this cell once, and show what ran where, what crossed the network, and what to change.

    It also covers `fit`, what a coordinator schedules, and a %%tftask cell under this line. The report has ops,
    transfers and findings.

        %%tfplacement -o report
        with tf.device("/job:worker/task:1"):
            y = tf.ones([8, 784]) @ w
    """
    __tracebackhide__ = True
    name, report, succeeded = call.parse().output, None, False
    if name is not None and not is_python_name(name):
        call.command.error(f"{name!r} can't be the name of a report")
    try:
        with trace_placement() as report:
            value = call.run_body()
        succeeded = True
    except (KeyboardInterrupt, SystemExit):
        report = None
        raise
    finally:
        if report:
            call.keep(name, report)
        if report and (succeeded or report.ops or report.findings):
            report.source = dict(enumerate(call.body.rstrip().split("\n"), call.line_number + 1))
            show(*report_view(report))
    return value


@magic("%tfvars [OBJECT]", at_most=1, completes=Completes.NOTEBOOK_NAMES)
def tfvars(call: Invocation) -> None:
    """List the live variables, with their tasks and sizes. No value is fetched.

    These are the notebook's variables, on whichever task. Those of task cells and TF1 graphs are not listed.

        %tfvars model
    """
    __tracebackhide__ = True
    name = call.parse().text
    try:
        holder = eval(name, call.namespace) if name else None
    except Exception as error:
        raise Error(f"`{name}` failed: {type(error).__name__}: {error}", f"Usage: {call.command.usage}") from None
    show(*variables_view(variables(holder, name=name)))


def load_ipython_extension(shell: Any) -> None:
    tfplacement.register(shell)
    tfvars.register(shell)
    shell.display_formatter.ipython_display_formatter.for_type(PlacementReport, lambda it: show(*report_view(it)))
