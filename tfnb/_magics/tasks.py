"""``%%tftask``, ``%tfwait``, ``%tfpush``, ``%tfpull`` and ``%tfdebug``."""

from __future__ import annotations

from typing import Any

from IPython.core.magic import cell_magic, line_magic, magics_class, needs_local_scope, no_var_expand

from .._cluster import api
from .._cluster.executor import require_seconds
from .._cluster.results import join
from .._engine.requests import Request
from .._errors import Error
from .._util.text import did_you_mean
from .._views.output import RunView
from . import line as lines
from .base import TfnbMagics, cell_number

# A cell that ends sooner than this needs no widget, and does not flicker.
_QUICK = 0.05


@magics_class
class TaskMagics(TfnbMagics):
    @no_var_expand
    @needs_local_scope
    @cell_magic
    def tftask(self, line: str, cell: str, local_ns: dict[str, Any] | None = None) -> None:
        """Run this cell on tasks, all at once, each with a live pane.

        ::

            %%tftask [TASKS] [--background] [--timeout SECONDS] [--tf1]
            print(task.name, task.is_chief)

        By default it runs on every task but ps and evaluator. `tf` and `task` are defined there; other names
        are the task's own, so copy the notebook's with %tfpush. With --background the notebook carries on, and
        %tfwait joins the work. With --tf1 the cell runs in a fresh TF1 graph, and `tf` is tf.compat.v1.
        """
        parser = lines.Parser("%%tftask [TASKS] [--background] [--timeout SECONDS] [--tf1]")
        parser.add_argument("--tf1", action="store_true")
        parser.add_argument("--background", action="store_true")
        parser.add_argument("--timeout", type=lines.seconds)
        given = parser.parse(self._words(line, local_ns))
        cluster = api.current()
        label = f"Cell In[{cell_number(self.shell)}]"
        request = Request("show", cell, f"%%tftask {line}", label, tf1=given.tf1, in_background=given.background)
        slots = cluster._select_workers(given.text or None)
        run = cluster._executor.submit(slots, request, timeout=given.timeout, claim_output=True)
        view = RunView(run)
        if given.background:
            view.follow_in_background()
            return
        try:
            with run.in_foreground():
                if not (run.settle(_QUICK) and run.done):
                    view.go_live()
            run.finish()
        finally:
            view.finish()
            view.show_displays()

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfwait(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Wait for background task cells, show their output, and raise their first error.

        ::

            %tfwait [--timeout SECONDS]

        Interrupting the wait leaves the cells running; %tfcluster interrupt stops them.
        """
        parser = lines.Parser("%tfwait [--timeout SECONDS]")
        parser.add_argument("--timeout", type=lines.seconds)
        timeout = parser.parse(self._words(line, local_ns), at_most=0).timeout
        if timeout is not None:
            require_seconds("timeout", timeout)
        runs = api.current()._executor.unjoined()
        if not runs:
            print("No task cell is running in the background.")
            return
        views = [RunView(run) for run in runs]
        try:
            for view in views:
                view.go_live()
            join(runs, timeout)
        finally:
            for run, view in zip(runs, views, strict=True):
                view.finish()
                if run.done:
                    view.show_displays()

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfpush(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Copy values, functions and classes from the notebook to tasks.

        ::

            %tfpush images labels make_model [--to TASKS]

        By default they go to every task but ps and evaluator. A function brings along the notebook names that
        it uses, unless the task has made its own. A variable arrives as a copy that is no longer shared.
        """
        names, tasks = self._names_and_tasks("%tfpush NAMES [--to TASKS]", "--to", line, local_ns)
        cluster, namespace = api.current(), self._namespace(local_ns)
        for name in names:
            if name not in namespace:
                raise Error(
                    f"The notebook has no name {name!r}.{did_you_mean(name, namespace)}",
                    "Define it first. Tasks come after --to, as in: %tfpush x --to worker:0",
                )
        cluster.push({name: namespace[name] for name in names}, tasks)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfpull(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Copy values from tasks into the notebook, under the same names.

        ::

            %tfpull loss accuracy [--from TASKS]

        From one task you get the value; from several, a dict by task name. By default they come from every
        task but ps and evaluator.
        """
        names, tasks = self._names_and_tasks("%tfpull NAMES [--from TASKS]", "--from", line, local_ns)
        # All are fetched first, so that a failure changes nothing in the notebook.
        pulled = {name: api.current().pull(name, tasks) for name in names}
        for name, values in pulled.items():
            self.shell.user_ns[name] = values if len(values) > 1 else next(iter(values.values()))

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfdebug(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Open pdb in a task, at its last error.

        ::

            %tfdebug            the task that raised first in the last failed cell
            %tfdebug worker:1

        Try p NAME, up, down, where and list; q leaves. To stop before an error, put breakpoint() in the cell.
        """
        task = lines.Parser("%tfdebug [TASK]").parse(self._words(line, local_ns), at_most=1).text
        api.current().debug(task or None)

    def _names_and_tasks(
        self, usage: str, option: str, line: str, local_ns: dict[str, Any] | None
    ) -> tuple[list[str], list[str] | None]:
        parser = lines.Parser(usage)
        parser.add_argument(option, dest="tasks", nargs="+", action="extend")
        given = parser.parse(self._words(line, local_ns), at_least=1)
        return given.text.replace(",", " ").split(), given.tasks
