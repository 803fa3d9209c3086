"""``%%tftask``, ``%tfwait``, ``%tfpush``, ``%tfpull`` and ``%tfdebug``."""

from .._cluster.api import current
from .._errors import Error
from .._spec.command import Completes, Option, seconds
from .._spec.options import require_seconds
from .._util import did_you_mean
from .._views import task_cells
from .base import Invocation, magic


@magic(
    "%%tftask [TASKS]",
    Option("--background", "the notebook carries on, and %tfwait joins the work"),
    Option("--timeout S", "interrupt the tasks after S seconds", type=seconds),
    Option("--tf1", "run in a fresh TF1 graph, with `tf` standing for tf.compat.v1"),
    completes=Completes.TASKS,
)
def tftask(call: Invocation) -> None:
    """Run this cell on tasks, all at once, each with a live pane.

    By default it runs on every task but ps and evaluator. `tf` and `task` are defined there; other names are the
    task's own, so copy the notebook's with %tfpush.

        %%tftask
        print(task.name, task.is_chief)
    """
    given = call.parse()
    result = current().execute(
        call.body,
        given.text or None,
        timeout=given.timeout,
        tf1=given.tf1,
        background=given.background,
        capture=True,
        name=f"Cell In[{call.cell_number}]",
        first_line=call.first_line,
    )
    if given.background:
        task_cells.follow_in_background(result)
    else:
        with task_cells.following(result):
            result.finish()


@magic("%tfwait", Option("--timeout S", "give up after S seconds", type=seconds), at_most=0)
def tfwait(call: Invocation) -> None:
    """Wait for background task cells, show their output, and raise their first error.

    Interrupting the wait leaves the cells running; %tfcluster interrupt stops them.
    """
    timeout = call.parse().timeout
    if timeout is not None:
        require_seconds("timeout", timeout)  # before any pane is shown
    results = current().outstanding
    with task_cells.following_all(results):
        current().wait(timeout)
    if not results:
        print("No task cell is running in the background.")


@magic(
    "%tfpush NAMES",
    Option("--to TASKS", "by default, every task but ps and evaluator", nargs="+", action="extend"),
    at_least=1,
    completes=Completes.NOTEBOOK_NAMES,
)
def tfpush(call: Invocation) -> None:
    """Copy values, functions and classes from the notebook to tasks.

    A function brings along the notebook names that it uses, unless the task has changed them or made its own. A
    variable arrives as a copy that is no longer shared.

        %tfpush images labels make_model
    """
    given = call.parse()
    cluster, names = current(), given.text.replace(",", " ").split()
    for name in names:
        if name not in call.namespace:
            raise Error(
                f"The notebook has no name {name!r}.{did_you_mean(name, call.namespace)}",
                "Define it first. Tasks come after --to, as in: %tfpush x --to worker:0",
            )
    cluster.push({name: call.namespace[name] for name in names}, given.to)


@magic(
    "%tfpull NAMES",
    Option("--from TASKS", "by default, every task but ps and evaluator", dest="on", nargs="+", action="extend"),
    at_least=1,
    completes=Completes.TASK_NAMES,
)
def tfpull(call: Invocation) -> None:
    """Copy values from tasks into the notebook, under the same names.

    From one task you get the value; from several, a dict by task name.

        %tfpull loss accuracy
    """
    given = call.parse()
    names = given.text.replace(",", " ").split()
    pulled = current().pull(names, given.on)
    for place, name in enumerate(names):
        values = {task: row[place] for task, row in pulled.items()}
        call.keep(name, values if len(values) > 1 else next(iter(values.values())))


@magic("%tfdebug [TASK]", at_most=1, completes=Completes.TASKS)
def tfdebug(call: Invocation) -> None:
    """Open pdb in a task, at its last error.

    By default that is the task that raised first in the last failed cell. Try p NAME, up, down, where and list; q
    leaves. To stop before an error, put breakpoint() in the cell.
    """
    task = call.parse().text
    current().debug(task or None)
