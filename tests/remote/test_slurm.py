"""A cluster in a job of a real Slurm."""

import contextlib

import pytest

from ..support.hosts import Network
from ..support.isolation import assert_servers_are_isolated, leaks, probe_command
from ..support.kernel import wait_for

HOST_TIMEOUT = 8


@pytest.fixture(scope="module")
def network():
    with Network() as network:
        yield network


def notebook(network, slurm):
    # As in a notebook that itself runs in a job. Jobs inherit TMPDIR, so it must exist on the nodes.
    variables = {"SLURM_JOB_ID": "999", "SLURM_NTASKS": "7", "TMPDIR": str(network.folder / "a")}
    return network.kernel(TFNB_HOST_TIMEOUT=str(HOST_TIMEOUT), **variables, **slurm.variables).share()


@pytest.fixture(scope="module")
def module_kernel(network, slurm):
    with notebook(network, slurm) as kernel:
        yield kernel


@pytest.fixture
def nb(module_kernel):
    yield module_kernel.restore()
    module_kernel.run("%tfcluster stop")  # a test that failed would leave its job in the next one's way


@contextlib.contextmanager
def no_room(slurm):
    rival = slurm.submit("--exclusive", "-N2")
    try:
        yield
    finally:
        slurm.run("scancel", rival)


def assert_all_is_given_back(network, slurm):
    wait_for(lambda: not slurm.jobs(), "the job to end", 30)
    network.assert_clean("a", "b")


def test_slurm_and_its_jobs_can_neither_see_nor_signal_the_tests(network, slurm):
    assert_servers_are_isolated(network, "stranger", "munged")
    assert_servers_are_isolated(network, "a", "slurmctld", "slurmd")
    assert_servers_are_isolated(network, "b", "slurmd")
    for node in "ab":
        assert not leaks(slurm.run("srun", "-D/", f"--nodelist={node}", *probe_command()))
    assert_all_is_given_back(network, slurm)


def test_a_job_has_the_options_and_its_gpus_go_to_the_workers_in_turn(network, slurm, nb):
    line = "%tfcluster start 2 1 --launcher slurm --partition small --time 10 --account 'x;$(y) z'"
    # The job's GPUs are only device files. TensorFlow can't use them, which is an error if --gpus has asked.
    assert "Each of worker:0-1 was given 1 GPU" in nb.fail(f"{line} --gpus", "Error").text
    assert_all_is_given_back(network, slurm)
    assert "TensorFlow can use none" in nb.run(f"{line} --slurm gres=gpu:2").stderr
    assert slurm.jobs("%P|%l|%a|%b|%C") == ["small|10:00|x;$(y) z|gres:gpu:2|3"]
    seen = nb.value("""tfnb.current().run("import os; os.environ['CUDA_VISIBLE_DEVICES']", on="all")""")
    assert seen == {"worker:0": "0", "worker:1": "1", "ps:0": ""}
    nb.run("%%tfdevice ps:0\nkept = tf.Variable(7)")
    nb.run("%tfcluster kill worker:1\n%tfcluster restart worker:1")
    assert nb.run("%%tfdevice worker:1\nint(kept + 1)").text == "8"
    assert "line 49999" in nb.run("%%tftask worker:0\nfor n in range(50_000): print('line', n)").text
    nb.run("%tfcluster stop")
    assert_all_is_given_back(network, slurm)


def test_the_gpus_of_a_whole_job_reach_the_workers(network, slurm, nb):
    nb.run("%tfcluster start 4 --nodes 2 --slurm gpus=4")
    seen = nb.value("""tfnb.current().run("import os; os.environ['CUDA_VISIBLE_DEVICES']")""")
    hosts = nb.value("[task.host for task in tfnb.current().tasks]")
    assert sorted(zip(hosts, seen.values(), strict=True)) == [("a", "0"), ("a", "1"), ("b", "0"), ("b", "1")]
    nb.run("%tfcluster stop")
    assert_all_is_given_back(network, slurm)


def test_the_wait_in_the_queue_shows_and_can_be_interrupted(network, slurm, nb):
    def queued():
        cell = nb.begin("%tfcluster start 2 --launcher slurm --nodes 2")
        nb.wait(lambda: any("waiting in the queue" in html for html in cell.widget_html), "news of the queue")
        assert slurm.jobs("%T") == ["PENDING"]
        return cell

    with no_room(slurm):
        assert nb.interrupt(queued()).error["ename"] == "KeyboardInterrupt"
        assert not slurm.jobs()
        cell = queued()
    assert not nb.finish(cell).error, cell.text
    assert nb.value("[task.host for task in tfnb.current().tasks]") == ["a", "b"]
    cell = nb.run("""
        %%tftask
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        int(strategy.reduce("SUM", strategy.run(lambda: tf.constant(task.index + 1)), axis=None))
    """)
    assert cell.text.count("Out: 3") == 2

    (job,) = slurm.jobs()
    slurm.run("scancel", job)
    nb.until("{task.state for task in tfnb.current().tasks} == {'dead'}")
    assert nb.run("%tfcluster status").text.count(f"Slurm job {job} was cancelled). For a new job") == 2
    assert f"Slurm job {job} has ended" in nb.fail("%tfcluster restart", "Error").text
    nb.run("%tfcluster stop")
    assert_all_is_given_back(network, slurm)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--partition nowhere", "invalid partition"),
        ("--time soon", "Invalid --time"),
        ("--gpus 3", "Slurm did not grant the job"),
        ("--mem 2G", "Memory specification can not be satisfied"),
        ("--jobid", "Slurm job 999 can't be found"),
        ("--python /no/python", "has no Python at /no/python"),
    ],
)
def test_a_refusal_is_explained_and_leaves_no_job(network, slurm, nb, options, message):
    text = nb.fail(f"%tfcluster start 1 --launcher slurm --replace {options}", "Error").text
    assert message in text and "To use Slurm job 999" not in text
    assert_all_is_given_back(network, slurm)


def test_the_job_ends_when_the_notebooks_link_is_cut(network, slurm, nb):
    nb.run("%tfcluster start 1 --launcher slurm --replace")
    with network.cut("notebook"):
        wait_for(lambda: slurm.jobs("%T") != ["RUNNING"], "the job to be cancelled", HOST_TIMEOUT + 5)
    nb.run("%tfcluster stop")
    assert_all_is_given_back(network, slurm)


@pytest.mark.parametrize("stage", ["PENDING", "RUNNING"])
def test_the_job_ends_with_the_kernel(network, slurm, stage):
    with notebook(network, slurm) as kernel, no_room(slurm) if stage == "PENDING" else contextlib.nullcontext():
        cell = kernel.begin("%tfcluster start 1 --launcher slurm")
        kernel.wait(lambda: cell.done or any("queue" in html for html in cell.widget_html), "the job")
        assert slurm.jobs("%T") == [stage], cell.text
        kernel.process.kill()
        wait_for(lambda: not slurm.jobs(), "the job to end", 20)
    assert_all_is_given_back(network, slurm)
