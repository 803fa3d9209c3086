"""What an idle student costs, with ten at once, and what each lesson takes.

python -m benchmarks.classroom [--students N]
"""

import argparse
import contextlib
import statistics
import time
from collections import defaultdict

import psutil

from tests.support import lessons
from tests.support.kernel import Kernel
from tests.support.search_path import search_path
from tfnb._admin.memory import memory_of
from tfnb._util.processes import with_descendants

from .common import goal_text, print_table

SETTLING = 6  # tasks give back freed memory after some idle seconds
SAMPLE_INTERVAL = 0.25


def cost(kernel: Kernel) -> tuple[float, float, float]:
    """Private megabytes, megabytes with shared pages counted once, and threads."""
    started, private, threads = with_descendants(kernel.process), 0, 0
    for process in started:
        with contextlib.suppress(psutil.Error):
            private += process.memory_full_info().uss
            threads += process.num_threads()
    return private / 1e6, memory_of(started) / 1e6, threads


def idle_class(students: int, *cells: str) -> list[float]:
    """A student's median costs; and the seconds until all were ready, when they began together."""
    with contextlib.ExitStack() as stack:
        kernels = [stack.enter_context(Kernel()) for _ in range(students)]
        began = time.perf_counter()
        for cell in cells:
            for kernel, running in [(kernel, kernel.begin(cell)) for kernel in kernels]:
                if kernel.finish(running, timeout=600).error:
                    raise RuntimeError(running.text)
        seconds = time.perf_counter() - began
        time.sleep(SETTLING)
        return [*map(statistics.median, zip(*map(cost, kernels), strict=True)), seconds]


def lesson_costs() -> dict[str, list[float]]:
    """The peak of each cost, and then the seconds that the lesson runs."""
    peaks: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for lesson in lessons.LESSONS:
        with Kernel(PYTHONPATH=search_path(science=True)) as kernel:
            for name, content in lessons.originals().items():
                (kernel.cwd / name).write_bytes(content)
            began = time.perf_counter()
            for source in (cell.source for cell in lessons.code_cells(lessons.read(lesson).cells)):
                running = kernel.begin(source)
                while not running.done:
                    with contextlib.suppress(AssertionError):
                        kernel.finish(running, SAMPLE_INTERVAL)
                    peaks[lesson.stem] = list(map(max, peaks[lesson.stem], cost(kernel)))
            peaks[lesson.stem].append(time.perf_counter() - began)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=10)
    students = parser.parse_args().students
    ours = idle_class(students, "%load_ext tfnb\n%tfcluster start 2 1")
    peer = idle_class(students, "import tensorflow as tf; tf.ones([])")
    measures = ("Private memory, MB", "Memory with shared pages once, MB", "Threads", "Seconds until all are ready")
    goals = (goal_text(ours[0], 550), "", goal_text(ours[2], 200), "")
    rows = [
        (measure, f"{idle:,.0f}", f"{alone:,.0f}", f"{idle / alone:.1f}", goal)
        for measure, idle, alone, goal in zip(measures, ours, peer, goals, strict=True)
    ]
    idle = f"Idle with `start 2 1`, {students} at once"
    print_table(("A student", idle, "A kernel with one op of TensorFlow", "Ratio", "Goal"), rows)
    by_lesson = [(name, *(f"{figure:,.0f}" for figure in costs[1:])) for name, costs in lesson_costs().items()]
    print_table(("Lesson", "Peak memory with shared pages once, MB", "Peak threads", "Seconds"), by_lesson)


if __name__ == "__main__":
    main()
