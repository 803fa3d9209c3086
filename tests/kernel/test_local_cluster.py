"""tfnb.create_local_cluster, and the pytest fixture."""

import subprocess
import sys

import psutil
import pytest

from ..support.kernel import user_environment
from ..support.processes import is_running

HELPERS = """
v1 = tf.compat.v1
def devices(server):
    with v1.Session(server.target, graph=tf.Graph()) as session:
        return sorted(device.name.replace("/replica:0", "").replace("device:", "") for device in session.list_devices())
def counter(server):
    with tf.Graph().as_default() as graph, tf.device("/job:ps/task:0"):
        count = v1.get_variable("count", initializer=0)
        return v1.Session(server.target, graph=graph), count, count.assign_add(1)
"""
USERS_TESTS = """
import sys
import psutil, pytest

pids = []

def test_loading_the_plugin_is_light():
    assert "tfnb.pytest_plugin" in sys.modules
    assert not {"tensorflow", "IPython", "ipyparallel", "tfnb.launch"} & set(sys.modules)

@pytest.mark.xfail(raises=ZeroDivisionError, strict=True)
def test_that_fails(tfnb_cluster):
    workers, ps = tfnb_cluster(num_workers=1, num_ps=1)
    pids.extend(server.pid for server in workers + ps)
    import tensorflow as tf
    with tf.Graph().as_default(), tf.device("/job:ps"), tf.compat.v1.Session(workers[0].target) as session:
        assert session.run(tf.constant(6) * 7) == 42
    1 / 0

def test_its_servers_are_gone():
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))
"""


@pytest.fixture
def kernel(no_cluster):
    no_cluster.run(HELPERS)
    yield no_cluster
    no_cluster.run("if 'local' in globals(): local.stop()")
    assert not no_cluster.scratch_files()


def test_workers_share_a_variable_on_the_ps_until_the_cluster_stops(kernel):
    kernel.run("""
        workers, ps = local = tfnb.create_local_cluster(2, 1)
        (first, count, add), (second, same_count, add_too) = map(counter, workers)
        first.run(count.initializer), first.run(add), second.run(add_too)
    """)
    assert kernel.value("int(second.run(same_count))") == 2
    kernel.fail("tfnb.current().tasks")
    servers = list(map(psutil.Process, kernel.value("[server.pid for server in workers + ps]")))
    assert len({*servers, kernel.process}) == 4

    kernel.run("local.stop()")
    assert not any(map(is_running, servers))
    assert "worker:0, was stopped" in kernel.fail("first.run(add)", "UnavailableError").text
    kernel.run("first.close()\ndel first, second")


def test_configs_a_chief_and_an_evaluator(kernel):
    kernel.run("""
        two, three = (v1.ConfigProto(device_count={"CPU": count, "GPU": 0}) for count in (2, 3))
        local = tfnb.create_local_cluster(1, 1, "grpc", two, three, has_chief=True, has_eval=True)
    """)
    counts = {"chief": 2, "evaluator": 2, "ps": 3, "worker": 2}
    expected = [f"/job:{job}/task:0/CPU:{number}" for job, count in counts.items() for number in range(count)]
    assert kernel.value("devices(local.chief)") == kernel.value("devices(local.evaluator)") == expected
    assert kernel.value("'grpc://' + local.spec.task_address('ps', 0) == local.ps[0].target")


def test_one_server_stops_alone_and_frees_a_session_that_waits_on_it(kernel):
    kernel.run("""
        import threading
        workers, _ = local = tfnb.create_local_cluster(2, 0)
        def alone(index):
            only = v1.ConfigProto(device_filters=[f"/job:worker/task:{index}"])
            return v1.Session(workers[index].target, graph=graph, config=only)
        with tf.Graph().as_default() as graph:
            with tf.control_dependencies([tf.print("waiting")]):
                for_ever = tf.queue.FIFOQueue(1, tf.int32).dequeue()
            answer = tf.constant(42)
        def stop_when_blocked():
            while "waiting" not in workers[0].output: time.sleep(0.01)
            workers[0].stop()
    """)
    kernel.fail("threading.Thread(target=stop_when_blocked).start()\nalone(0).run(for_ever)", "UnavailableError")
    assert kernel.value("int(alone(1).run(answer))") == 42


def test_it_works_beside_an_attached_cluster(nb):
    nb.run("%%tfdevice ps:0\nkept = tf.Variable(7)")
    nb.run(f"{HELPERS}\nwith tfnb.create_local_cluster(1, 0) as beside: seen = devices(beside.workers[0])")
    assert nb.value("[seen, int(kept)]") == [["/job:worker/task:0/CPU:0"], 7]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("0, 0", "at least one task"),
        ("-1, 1", "not a number of worker tasks"),
        ("1, 1, 'pigeon'", 'only "grpc"'),
        ("1, 1, ps_config={}", "ps_config is {}"),
    ],
)
def test_a_bad_argument_names_its_cause(kernel, arguments, words):
    message = kernel.fail(f"tfnb.create_local_cluster({arguments})", "Error").traceback
    assert words in message and "%tfcluster" not in message


def test_the_fixture_serves_a_users_own_tests(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tfnb.pytest_plugin"]
    environment = user_environment(tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed, 1 xfailed" in result.stdout and result.returncode == 0, result.stdout + result.stderr
    assert not list((tmp_path / "tmpdir").glob("tfnb*"))
