"""``%tfcluster``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from IPython.core.magic import line_magic, magics_class, needs_local_scope, no_var_expand

from .._cluster import api, external, failure_text
from .._cluster.metrics import MetricStore
from .._errors import Error
from .._scripts.run import under_way
from .._spec.names import NOTEBOOK, abbreviate, select
from .._stacks import analyze
from .._util.text import did_you_mean
from .._views.dashboard import Dashboard, config_text
from .._views.live import show
from .._views.output import logs_bundle
from .._views.progress import start_progress
from .._views.stacks import stacks_bundle
from . import line as lines
from . import starting
from .base import TfnbMagics


@magics_class
class ClusterMagics(TfnbMagics):
    _dashboard: Dashboard | None = None

    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfcluster(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Start, inspect, break and stop a TensorFlow cluster.

        ::

            %tfcluster start 2 1                    two workers and a parameter server
            %tfcluster start chief=1 worker=2 ps=1  any job names
                --replace      stop another running cluster first
                --cpus N       logical CPU devices a task
                --threads N    threads for the inside of an op
                --env K=V      an environment variable for the tasks; may be repeated
                --legacy-keras tf.keras is tf-keras, whose fit works under strategies
                --gpus [N]     GPUs for each worker, given in turn; a ps sees none
                --hosts A,B    over SSH; --hosts ps=C pins a job; --python PATH is the Python there
                --launcher slurm [--nodes N] [--partition P] [--time T] [--account A] [--slurm OPTION=VALUE]
            %tfcluster connect [SOURCE]             servers that something else started, from a TF_CONFIG
                --only TASKS   leave out the others
            %tfcluster [status]                     the dashboard
            %tfcluster logs [TASKS]                 output so far, start-up noise included
            %tfcluster config [TASK]                addresses, and the TF_CONFIG of task cells
            %tfcluster stack [TASKS]                where each task is right now
            %tfcluster kill TASKS                   SIGKILL, as if the machine had failed
            %tfcluster pause TASKS [--for S]        freeze, for 10 seconds unless told
            %tfcluster resume [TASKS]               end a pause
            %tfcluster restart [TASKS]              a fresh process with the same name and address
            %tfcluster interrupt [TASKS]            KeyboardInterrupt in the running code
            %tfcluster stop

        TASKS: worker, worker:1, worker:0,2, worker:0-3, all, /job:ps/task:0, or several with spaces between.
        """
        command, *words = self._words(starting.with_json_quoted(line), local_ns) or ["status"]
        commands: dict[str, Callable[[list[str]], None]] = {
            "start": self._start,
            "connect": lambda words: self._connect(words, self._namespace(local_ns)),
            "status": self._status,
            "stop": _stop,
            "logs": _logs,
            "config": _config,
            "stack": _stack,
            "kill": _kill,
            "pause": _pause,
            "resume": _resume,
            "restart": _restart,
            "interrupt": _interrupt,
        }
        if command not in commands:
            meant = f" Did you mean: start {line.strip()}?" if command.isdigit() else did_you_mean(command, commands)
            raise Error(f"%tfcluster has no command {command!r}.{meant}", f"Its commands are: {', '.join(commands)}")
        commands[command](words)

    def _start(self, words: list[str]) -> None:
        arguments = starting.start_arguments(words)
        with start_progress():
            api.start(**arguments)
        self._status([])

    def _connect(self, words: list[str], namespace: dict[str, Any]) -> None:
        arguments = starting.connect_arguments(words, namespace)
        with start_progress():
            api.connect(**arguments)
        self._status([])

    def _status(self, words: list[str]) -> None:
        lines.Parser("%tfcluster status").parse(words, at_most=0)
        cluster = api.current()
        if not self._dashboard or self._dashboard.plan is not cluster._plan:
            curves = MetricStore() if cluster._plan.is_foreign else cluster._executor.router.curves
            self._dashboard = Dashboard(cluster._plan, curves, lambda action, task: getattr(cluster, action)(task))
        self._dashboard.show()


def _stop(words: list[str]) -> None:
    lines.Parser("%tfcluster stop (or, to end only some tasks, %tfcluster kill TASKS)").parse(words, at_most=0)
    if cluster := api.running_cluster():
        cluster.stop()
        names = _names(cluster, "all")
        print(f"Detached from {names}, which keep running." if cluster._plan.is_foreign else f"Stopped {names}.")
    else:
        print("No cluster is running.")


def _logs(words: list[str]) -> None:
    named = lines.Parser("%tfcluster logs [TASKS] [notebook]").parse(words).words or ["all", NOTEBOOK]
    tasks = [word for word in named if word != NOTEBOOK]
    if tasks and api.current()._plan.is_foreign:
        raise external.not_ours()
    show(logs_bundle(api.current()._select(tasks) if tasks else [], NOTEBOOK in named))


def _config(words: list[str]) -> None:
    named = lines.Parser("%tfcluster config [TASK]").parse(words).text
    cluster = api.current()
    slots = cluster._select(named or cluster._plan.shape.chief or cluster.tasks[0])
    print(config_text(cluster._plan, [] if cluster._plan.is_foreign else [slot.name for slot in slots]))


def _stack(words: list[str]) -> None:
    tasks = lines.Parser("%tfcluster stack [TASKS]").parse(words).text or "all"
    groups = {f"Run of {run.script.path}": run.targets() for run in under_way}
    if not groups or ((cluster := api.running_cluster()) and not cluster._plan.is_foreign):
        groups["Cluster" if groups else ""] = [*map(analyze.subject_of, api.current()._select_running("all"))]
    chosen = select(tasks, list(dict.fromkeys(target.name for group in groups.values() for target in group)))
    for title, group in groups.items():
        if targets := [target for target in group if target.name in chosen]:
            show(stacks_bundle(analyze.places_of(targets), title))


def _kill(words: list[str]) -> None:
    tasks = lines.Parser("%tfcluster kill TASKS").parse(words, at_least=1).text
    cluster = api.current()
    cluster.kill(tasks)
    killed = _names(cluster, tasks)
    print(f"Killed {killed}. For a fresh process, run: %tfcluster restart {killed}")


def _pause(words: list[str]) -> None:
    parser = lines.Parser("%tfcluster pause TASKS [--for SECONDS]")
    parser.add_argument("--for", dest="seconds", type=lines.seconds, default=api.DEFAULT_PAUSE)
    given = parser.parse(words, at_least=1)
    cluster = api.current()
    cluster.pause(given.text, given.seconds)
    print(f"Paused {_names(cluster, given.text)} for {given.seconds:g} s.")


def _resume(words: list[str]) -> None:
    cluster, tasks = _targets("resume", words)
    paused = abbreviate(slot.name for slot in cluster._select(tasks) if slot.instance.paused)
    cluster.resume(tasks)
    print(f"Resumed {paused}." if paused else "No such task is paused.")


def _restart(words: list[str]) -> None:
    cluster, tasks = _targets("restart", words)
    with start_progress():
        cluster.restart(tasks)
    print(f"Restarted {_names(cluster, tasks)}.")


def _interrupt(words: list[str]) -> None:
    cluster, tasks = _targets("interrupt", words)
    calls = [call for slot in cluster._select(tasks) if (call := slot.instance.call)]
    cluster.interrupt(tasks)
    print(
        "\n".join([f"Interrupted {failure_text.names(calls)}.", *failure_text.troubles(calls)])
        if calls
        else "No such task is running code."
    )


def _targets(command: str, words: list[str]) -> tuple[api.Cluster, str]:
    tasks = lines.Parser(f"%tfcluster {command} [TASKS]").parse(words).text or "all"
    return api.current(), tasks


def _names(cluster: api.Cluster, tasks: str) -> str:
    return abbreviate(slot.name for slot in cluster._select(tasks))
