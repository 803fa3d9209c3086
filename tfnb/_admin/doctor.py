"""``tfnb doctor``: whether tfnb works on this machine, and for how many students."""

import contextlib
import enum
import importlib.util
import os
import platform
import resource
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

from .._errors import Error
from .._launch import capacity, gpus
from .._net import sockets
from .._util import plural, processes, rough_duration_text, settings, size_text, versions
from .._version import __version__
from . import trial
from .memory import memory_of
from .users import acting_as

# Beside the trial's cluster: a Jupyter server, and what the heaviest lesson adds. docs/performance.md has the figures.
_STUDENT_EXTRA, _STUDENT_EXTRA_THREADS = 0.9e9, 350
_KERNEL_MEMORY = 400e6
_RESERVE = 0.1  # of the free memory
_STUDENTS_A_CORE = 2
_FEWEST_FILES = 256
_NOBODY = 65534
_WIDGET_EXTENSIONS = {"@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets", "anywidget": "anywidget"}


class Grade(enum.StrEnum):
    """The outcome of a check. After a failure, tfnb won't work."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Check:
    """One line of the report, with the fix under it."""

    grade: Grade
    topic: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        lines = [*self.text.splitlines(), *(f"Fix: {self.fix}".splitlines() if self.fix else ())]
        return f"{self.grade:8} {self.topic:9} " + f"\n{'':19}".join(lines)


def examine(show: Callable[[Check], object]) -> bool:
    """Shows each check as it is made. Returns whether tfnb works."""
    works = True
    for checks in (_versions, _widgets, _limits, _memory, _with_cluster):
        if checks is _with_cluster and not works:
            show(Check(Grade.WARNING, "Cluster", "Not tried, nor were ports and GPUs. Mend the failures above first."))
            break
        for check in checks():
            works &= check.grade is not Grade.FAILED
            show(check)
    return works


def _versions() -> Iterator[Check]:
    found = {"tfnb": __version__, "Python": platform.python_version(), **versions.tensorflow_builds()}
    for name in ("keras", "ipython", "ipykernel", "ipyparallel", "ipywidgets"):
        if release := versions.installed(name):
            found[name] = ".".join(map(str, release))
    faults = [Check(Grade.FAILED, "Versions", it.cause, it.fix) for it in versions.broken()]
    for name in ("tensorflow", "ipykernel", "ipyparallel", "anywidget"):
        if not importlib.util.find_spec(name):
            faults.append(Check(Grade.FAILED, "Versions", f"{name} is not installed.", f"Run: pip install {name}"))
    yield from faults or [Check(Grade.OK, "Versions", ", ".join(f"{name} {found[name]}" for name in found))]
    yield from (Check(Grade.WARNING, "Versions", it.cause, it.fix) for it in versions.degraded())


def _widgets() -> Iterator[Check]:
    if versions.installed("google-colab"):
        yield Check(Grade.OK, "Widgets", "Colab brings its own front end.")
        return
    cost = "Without it, views are not live and have no buttons."
    if not importlib.util.find_spec("jupyterlab_server"):
        text = f"This environment has no JupyterLab, so the front end was not checked. It needs anywidget too. {cost}"
        yield Check(Grade.WARNING, "Widgets", text, "Where JupyterLab is installed, run: pip install anywidget")
        return
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_page_config

    config = get_page_config(jupyter_path("labextensions"))
    present = [extension["name"] for extension in config["federated_extensions"]]
    faults = []
    for name, package in _WIDGET_EXTENSIONS.items():
        if name not in present:
            faults.append((f"JupyterLab lacks {name}.", f"Run: pip install --force-reinstall --no-deps {package}"))
        elif name in config["disabledExtensions"]:
            faults.append((f"{name} is disabled in JupyterLab.", f"Run: jupyter labextension enable {name}"))
    yield from (Check(Grade.WARNING, "Widgets", f"{cause} {cost}", fix) for cause, fix in faults)
    if not faults:
        yield Check(Grade.OK, "Widgets", "This environment's JupyterLab has ipywidgets and anywidget.")


def _limits() -> Iterator[Check]:
    files, threads = resource.getrlimit(resource.RLIMIT_NOFILE)[1], resource.getrlimit(resource.RLIMIT_NPROC)[0]
    try:
        settings.check_all()
        if 0 <= files < _FEWEST_FILES:  # the trial shows whether that is enough for a small cluster
            fix = "Raise the hard limit to 4096 before Jupyter starts: ulimit -n, or LimitNOFILE in a systemd unit."
            yield Check(Grade.WARNING, "Limits", f"A process may open only {files} files.", fix)
            return
        capacity.require(tasks := trial.tasks(), (), len(tasks))
    except Error as error:
        yield Check(Grade.FAILED, "Limits", error.cause, error.fix)
        return
    most, timeout = settings.max_tasks(), settings.idle_timeout()
    parts = [
        f"Open files: {_limit_text(files)}. Threads of a user: {_limit_text(threads)}.",
        f"{settings.MAX_TASKS}: {most or 'not set'}.",
        f"{settings.IDLE_TIMEOUT}: {rough_duration_text(timeout) if timeout else 'not set'}.",
    ]
    yield Check(Grade.OK, "Limits", " ".join(parts))


def _limit_text(limit: int) -> str:
    return "no limit" if limit == resource.RLIM_INFINITY else f"{limit:,}"


def _memory() -> Iterator[Check]:
    limits = capacity.memory_limits()
    (free, size), is_cgroups = min(limits), min(limits) != limits[0]
    text = f"{size_text(free)} of {size_text(size)} is free{', under the limit of a cgroup' * is_cgroups}."
    if free < (need := _KERNEL_MEMORY + capacity.least_job_memory(1)):
        fix = "Raise the limit, such as JupyterHub's mem_limit." if is_cgroups else "Free some memory."
        yield Check(Grade.FAILED, "Memory", f"{text} A kernel and one task need {size_text(need)}.", fix)
    else:
        yield Check(Grade.OK, "Memory", text)


def _with_cluster() -> Iterator[Check]:
    free_memory, free_threads = capacity.available_memory(), capacity.free_shared_threads()
    try:
        with trial.running() as passed:
            text = f"`start {passed.shape}` in a new kernel, a remote op and an all-reduce took {passed.seconds:.0f} s."
            yield Check(Grade.OK, "Cluster", text)
            yield _privacy(passed.facts)
            yield _gpus(passed.facts)
            yield _class_size(passed.processes, free_memory, free_threads)
    except Error as error:
        yield Check(Grade.FAILED, "Cluster", error.cause, error.fix)


def _privacy(facts: trial.ClusterFacts) -> Check:
    if facts.exposure:
        text, _, fix = facts.exposure.rpartition(": ")
        return Check(Grade.WARNING, "Ports", f"{text}.", f"Do not run a class here; {fix}")
    if os.geteuid() != 0:
        return Check(Grade.OK, "Ports", "The switch checks each caller. As root, this also calls as another user.")
    try:
        with acting_as(_NOBODY, _NOBODY):
            answered = [address for address in facts.addresses if _answers(address)]
    except OSError:  # the root of a container may have no other user
        return Check(Grade.OK, "Ports", "The switch checks each caller. There is no other user to call as.")
    if answered:
        text = f"Another user was answered at {', '.join(answered)}, and could run code as the owner."
        return Check(Grade.FAILED, "Ports", text, "Do not share this machine, and report this as a fault of tfnb.")
    return Check(Grade.OK, "Ports", "Another user called each task, and was hung up on.")


def _answers(address: str) -> bool:
    with contextlib.suppress(OSError):
        sockets.greet_grpc(address, 2)
        return True
    return False


def _gpus(facts: trial.ClusterFacts) -> Check:
    if facts.gpu_problem:
        return Check(Grade.WARNING, "GPUs", *facts.gpu_problem)
    if count := len(gpus.available(os.environ.get(gpus.VISIBLE))) or facts.gpus:
        return Check(Grade.OK, "GPUs", f"{plural(count, 'GPU')}, and TensorFlow can use those that the workers got.")
    return Check(Grade.OK, "GPUs", "None found. Tasks run on CPUs, which is all that the lessons need.")


def _class_size(started: list[psutil.Process], free_memory: int, free_threads: int | None) -> Check:
    memory, threads = memory_of(started) + _STUDENT_EXTRA, _STUDENT_EXTRA_THREADS
    for process in started:
        with contextlib.suppress(psutil.Error):
            threads += process.num_threads()
    fit = int(free_memory * (1 - _RESERVE) // memory)
    text = f"at {size_text(memory)} of memory each"
    if free_threads is not None and free_threads // threads < fit:
        fit, text = free_threads // threads, f"at {threads} of the {free_threads:,} free threads each"
    text = f"{plural(fit, 'student')} fit{'s' * (fit == 1)}, {text}."
    if fit > (cores := processes.cores()) * _STUDENTS_A_CORE:
        text += f" They share {plural(cores, 'core')}, so with more than {cores * _STUDENTS_A_CORE} they will wait."
    if fit == 0:
        return Check(Grade.WARNING, "Class", text, "Small clusters work. For all the lessons, add memory or threads.")
    return Check(Grade.OK, "Class", text)
