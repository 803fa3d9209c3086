"""`logs` and `stack`, which cover more than the cluster: the notebook's own log, and scripts that are running."""

from collections.abc import Iterator, Mapping, Sequence

from ._cluster.api import current, running_cluster
from ._launch.tasks import TaskSlot
from ._scripts.run import active_runs
from ._spec.names import NOTEBOOK, select
from ._stacks import analyze
from ._util import logfilter


class Logs(Mapping[str, str]):
    """Output so far, by task name. Each text is read when it is asked for."""

    __module__ = "tfnb"

    def __init__(self, slots: Sequence[TaskSlot], with_notebook: bool) -> None:
        self._slots = slots
        self._readers = {slot.name: slot.output for slot in slots}
        self._readers |= {NOTEBOOK: logfilter.diverted_text} if with_notebook else {}

    def __getitem__(self, name: str) -> str:
        return self._readers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return f"<Logs of {', '.join(self)}>"


class Stacks:
    """Where tasks were at one moment. Its ``str`` is the text that ``%tfcluster stack`` shows."""

    __module__ = "tfnb"

    def __init__(self, sections: dict[str, list[analyze.StackGroup]]) -> None:
        self._sections = sections  # by title

    def __repr__(self) -> str:
        return "\n".join(f"{title}\n{analyze.describe(groups)}".lstrip() for title, groups in self._sections.items())


def logs(on: str = f"all {NOTEBOOK}") -> Logs:
    """The output of tasks, with the log noise that cells leave out. ``notebook`` stands for this process's noise."""
    words = on.split()
    tasks = [word for word in words if word != NOTEBOOK]
    return Logs(current()._own_slots(tasks) if tasks else [], NOTEBOOK in words)


def stack(on: str = "all") -> Stacks:
    """Where tasks are right now: the cluster's, and those of scripts that other threads run."""
    sections = {f"Run of {run.script.path}": run.stack_targets() for run in active_runs}
    if not sections or ((cluster := running_cluster()) and not cluster.is_external):
        sections["Cluster" if sections else ""] = [slot.stack_target() for slot in current()._own_slots("all")]
    chosen = select(on, list(dict.fromkeys(target.name for targets in sections.values() for target in targets)))
    sections = {title: [target for target in targets if target.name in chosen] for title, targets in sections.items()}
    return Stacks({title: analyze.group_stacks(targets) for title, targets in sections.items() if targets})
