"""What tfnb tunes in a task: the allocator, and thread counts."""

import platform

import pytest

from ..support.kernel import PRELUDE, wait_for

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")

# Megabytes that stay resident after a thread has freed 200, in blocks that stock glibc unmaps at once.
KEPT = """
def kept():
    import psutil
    from concurrent.futures import ThreadPoolExecutor
    def churn():
        before = psutil.Process().memory_info().rss
        blocks = [b"x" * 40_000_000 for _ in range(5)]
        del blocks
        return (psutil.Process().memory_info().rss - before) / 1e6
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(churn).result()
"""


def kept_on_task(kernel):
    return kernel.value("tfnb.current().run(kept)['worker:0']")


def test_by_default_tasks_keep_freed_memory_and_the_kernel_does_not(no_cluster):
    no_cluster.run(f"%tfcluster start 1{KEPT}")
    assert kept_on_task(no_cluster) > 150
    assert no_cluster.value("kept()") < 100


def test_all_threads_of_a_task_share_the_arena_that_can_keep_large_blocks(nb):
    nb.run("with tfnb.device('ps:0'): tf.ones(10).numpy()")
    cell = nb.run("%%tftask ps\nimport ctypes; ctypes.CDLL(None).malloc_stats();")
    assert "Arena 0:" in cell.text and "Arena 1:" not in cell.text


def test_an_idle_task_gives_back_the_memory_of_its_tensors(nb):
    task = nb.task_process("ps:0")
    nb.run("with tfnb.device('ps:0'): big = tf.random.uniform([75_000_000])")
    peak = task.memory_info().rss
    nb.run("del big")
    wait_for(lambda: task.memory_info().rss < peak - 250e6, "the memory to come back", 30)


def test_a_profile_does_not_fill_a_tasks_memory_with_gaps(nb):
    nb.run("""
with tfnb.device('ps:0'):
    table = tf.Variable(tf.ones([100_000, 32]))
    update = tf.function(lambda: table.assign_sub(1e-9 * tf.sqrt(table * tf.reduce_max(table) + 1))[0, 0])
    update()
""")
    task = nb.task_process("ps:0")
    before = task.memory_info().rss
    nb.run(f"""
import psutil
with tfnb.profile('ps', limit=120), tfnb.device('ps:0'):
    for _ in range(300):
        update()
    after = psutil.Process({task.pid}).memory_info().rss
""")
    asked = "from tfnb._tf.context import may_be_profiled; may_be_profiled()"
    assert nb.value(f"tfnb.current().run({asked!r}, on='ps')") == {"ps:0": False}
    assert nb.value("after") - before < 1500e6  # of the 3,800 MB that the 300 calls allocate


@pytest.mark.parametrize("setting", ["TFNB_ALLOCATOR=off", "MALLOC_ARENA_MAX=4"])
def test_the_switch_and_the_users_own_tuning_leave_the_allocator_alone(no_cluster, setting):
    no_cluster.run(f"%tfcluster start 1 --env {setting}{KEPT}")
    assert kept_on_task(no_cluster) < 50


def test_the_kernel_keeps_freed_memory_on_request(new_kernel):
    kernel = new_kernel(TFNB_ALLOCATOR="everything")
    kernel.run(PRELUDE + KEPT)
    assert "one of: tasks, all, off" in kernel.fail("%tfcluster start 1", "Error").text
    kernel.run("%env TFNB_ALLOCATOR=all\n%tfcluster start 1")
    before = kernel.process.memory_info().rss
    assert kernel.value("kept()") > 150
    wait_for(lambda: kernel.process.memory_info().rss < before + 100e6, "the memory to come back", 30)


def test_a_task_has_fewer_threads_than_tensorflow_would_start_unless_told(no_cluster):
    counts = []
    for options in ("--env TF_GRPC_WORKER_CACHE_QUEUES=100", ""):  # ends with the fork server that others use
        no_cluster.run(f"%tfcluster start 1 --replace {options}")
        counts.append(no_cluster.task_process("worker:0").num_threads())
    assert counts[0] - counts[1] == pytest.approx(100 - 2, abs=10)


def test_garbage_is_collected_again_after_the_imports(new_kernel):
    kernel = new_kernel()
    kernel.run("%load_ext tfnb\n%tfcluster start 1\nimport gc, tfnb")
    assert kernel.value("(gc.isenabled(), gc.get_freeze_count())") == (True, 0)
    assert kernel.value("tfnb.current().run('import gc; gc.isenabled()')") == {"worker:0": True}
