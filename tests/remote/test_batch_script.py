"""An export's batch script, submitted to a real Slurm. The program is small_program.py, and no notebook runs."""

import contextlib
import os
import shlex
import sys
from collections import Counter

import pytest

import tfnb
from tfnb._export import slurm as batch_script

from ..support.hosts import ADDRESSES
from ..support.job_folder import BatchJob, make_job, reports, write_folder
from ..support.kernel import wait_for
from ..support.slurm import Layout, Slurm

ODD = """-a "b" 'c' $(touch hacked) `touch hacked` \\ # %j @{gpus} é 🙂 : HetJob packjob \\"""
SERVERS = "chief=1 worker=2 ps=1"
# It hands out memory, and too little of it unless asked.
FRUGAL = Layout(
    "frugal",
    6827,
    ("frugal-b",),
    """
    SelectTypeParameters=CR_CPU_Memory
    DefMemPerCPU=256
    NodeName=frugal-b NodeAddr={b} NodeHostname=b CPUs=4 RealMemory=16000
    PartitionName=main Nodes=frugal-b Default=YES MaxTime=60 State=UP
    """,
)


@pytest.fixture
def submit(network, slurm, tmp_path):
    """Exports a job into a folder, by default `tmp_path`, and submits it from there."""
    with contextlib.ExitStack() as jobs:

        def submit(job, *options, folder=tmp_path, slurm=slurm, **variables):
            write_folder(folder, batch_script.files(job))
            return jobs.enter_context(BatchJob(network, slurm, folder, *options, **variables))

        yield submit


def column(folder, variable):
    return {task: report.get(variable) for task, report in reports(folder).items()}


def addresses(folder):
    """By task, its address, after a check that all tasks have the same cluster and their own name."""
    configs = {task: tfnb.parse_tf_config(text) for task, text in column(folder, "TF_CONFIG").items()}
    jobs = next(iter(configs.values())).jobs
    assert all(each.jobs == jobs and f"{each.task_type}:{each.task_id}" == task for task, each in configs.items())
    return {f"{job}:{index}": address for job, tasks in jobs.items() for index, address in tasks.items()}


def ports(folder):
    return {int(address.rpartition(":")[2]) for address in addresses(folder).values()}


def wait_until_held(job, folder, tasks):
    wait_for(lambda: len(reports(folder)) == tasks or job.field("State") == "FAILED", "the tasks to meet", 60)
    assert len(reports(folder)) == tasks, job.output


def assert_nothing_is_left(network, job, folder):
    network.assert_clean("a", "b")
    assert {path.name for path in folder.iterdir() if path.suffix != ".json"} == {
        "train.py",
        "train.sbatch",
        job.log.name,
    }


def test_the_tasks_meet_across_two_nodes(network, submit, tmp_path):
    job = submit(make_job(SERVERS), "--nodes=2", PATH="/usr/bin:/bin", CUDA_VISIBLE_DEVICES="7")
    assert job.wait() == "COMPLETED", job.output
    nodes = column(tmp_path, "SLURMD_NODENAME")
    assert sorted(nodes) == ["chief:0", "ps:0", "worker:0", "worker:1"]
    assert (nodes["worker:0"], nodes["worker:1"]) == ("a", "b")
    assert {task: address.partition(":")[0] for task, address in addresses(tmp_path).items()} == {
        task: ADDRESSES[node] for task, node in nodes.items()
    }
    assert set(column(tmp_path, "python").values()) == {sys.executable}
    assert set(column(tmp_path, "CUDA_VISIBLE_DEVICES").values()) == {""}
    lines = job.output.splitlines()
    assert all(f"[{task}] {text}" in lines for task in nodes for text in ("met 3 others", "this is stderr"))
    assert_nothing_is_left(network, job, tmp_path)


def test_the_notebooks_nodes_get_even_shares_of_tasks_and_only_workers_get_gpus(submit, tmp_path):
    job = submit(make_job("chief=1 worker=4 ps=1", gpus=1, slurm={"nodes": 2}))
    assert job.wait() == "COMPLETED", job.output
    nodes, gpus = column(tmp_path, "SLURMD_NODENAME"), column(tmp_path, "CUDA_VISIBLE_DEVICES")
    assert Counter(nodes.values()) == {"a": 3, "b": 3}
    assert [nodes[f"worker:{index}"] + gpus[f"worker:{index}"] for index in range(4)] == ["a0", "b0", "a1", "b1"]
    assert gpus["chief:0"] == gpus["ps:0"] == ""


@pytest.mark.parametrize("option", ["--gres=gpu:2", "--gpus-per-task=1"])
def test_gpus_from_the_command_line_reach_all_that_train(submit, tmp_path, option):
    job = submit(make_job("chief=1 worker=1", threads=2), option)
    assert job.wait() == "COMPLETED", job.output
    assert sorted(column(tmp_path, "CUDA_VISIBLE_DEVICES").values()) == ["0", "1"]
    assert set(column(tmp_path, "TF_NUM_INTRAOP_THREADS").values()) == {"2"} and job.field("NumCPUs") == "4"


def test_more_tasks_are_more_workers(submit, tmp_path):
    job = submit(make_job(SERVERS), "--ntasks=6")  # too many for one node
    assert job.wait() == "COMPLETED", job.output
    assert sorted(addresses(tmp_path)) == ["chief:0", "ps:0", *(f"worker:{index}" for index in range(4))]


@pytest.mark.parametrize(
    ("job", "options", "words"),
    [
        (make_job(SERVERS), ["--ntasks=2"], "--ntasks=2 is too few for chief=1 ps=1 and the workers"),
        (make_job(gpus=1), ["--gres=gpu:1"], "This node has too few GPUs. Ask for --gres=gpu:2."),
        (make_job(python="/no/python"), [], "There is no /no/python on this node"),
        (make_job(setup=["false", "touch later.json"]), [], "A set-up command failed"),
    ],
    ids=["tasks", "gpus", "python", "setup"],
)
def test_a_job_that_cannot_run_says_why(submit, tmp_path, job, options, words):
    job = submit(job, *options)
    assert job.wait() == "FAILED" and words in job.output and not list(tmp_path.glob("*.json")), job.output


def test_a_failed_task_fails_the_job_and_ends_the_others(network, submit, tmp_path):
    job = submit(make_job(SERVERS), "--nodes=2", SCENARIO="fail")
    assert job.wait() == "FAILED" and job.field("exit_code") != "0"
    assert "[worker:1] RuntimeError: the last words" in job.output and "[worker:1] Exit code 1" in job.output
    assert_nothing_is_left(network, job, tmp_path)


def test_so_does_a_killed_task(network, submit, tmp_path):
    job = submit(make_job(SERVERS), "--nodes=2", SCENARIO="hold")
    wait_until_held(job, tmp_path, 4)
    report = reports(tmp_path)["ps:0"]
    network.process(report["SLURMD_NODENAME"], report["pid"]).kill()
    assert job.wait() == "FAILED" and "[ps:0] Ended by signal 9" in job.output
    assert_nothing_is_left(network, job, tmp_path)


def test_output_shows_at_once_and_scancel_leaves_nothing(network, slurm, submit, tmp_path):
    job = submit(make_job(), "--nodes=2", SCENARIO="hold")
    wait_until_held(job, tmp_path, 2)
    wait_for(lambda: job.output.count("met 1 others") == 2, "the output", 30)
    assert "sleep" in network.leftovers("b")
    slurm.run("scancel", job.number)
    assert job.wait() == "CANCELLED"
    assert_nothing_is_left(network, job, tmp_path)


def test_a_requeued_job_runs_again_in_its_folder_and_keeps_its_output(slurm, submit, tmp_path):
    job = submit(make_job(), SCENARIO="hold")
    wait_for(lambda: job.output.count("met 1 others") == 2, "the first run", 60)
    slurm.run("scontrol", "requeue", job.number)
    wait_for(lambda: slurm.state(job.number) == "PENDING", "the job to be queued", 60)
    # Slurm would wait for two minutes. A node refuses the job only in the second in which it ended it.
    slurm.run("scontrol", "update", f"JobId={job.number}", "StartTime=now+2")
    wait_for(lambda: set(column(tmp_path, "SLURM_RESTART_COUNT").values()) == {"1"}, "the second run", 60)
    wait_for(lambda: job.output.count("met 1 others") == 4, "the output of both runs", 30)


def test_jobs_on_one_node_avoid_each_other_and_ports_in_use(network, slurm, submit, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    jobs = [submit(make_job(), "--nodelist=a", "--hold", folder=folder, SCENARIO="hold") for folder in (first, second)]
    taken = 10000 + int(jobs[0].number) * 128  # the first that the first job tries
    code = f"import socket, time; held = socket.create_server(('', {taken})); time.sleep(600)"
    squatter = network.spawn("a", [sys.executable, "-c", code], "squatter")
    try:
        wait_for(lambda: taken in network.listening_ports("a"), "the port to be taken")
        slurm.run("scontrol", "release", ",".join(job.number for job in jobs))
        wait_until_held(jobs[0], first, 2)
        wait_until_held(jobs[1], second, 2)
    finally:
        squatter.kill()
    assert ports(first) == {taken + 1, taken + 2} and not ports(first) & ports(second)


def test_it_finds_the_program_from_another_folder_or_says_that_it_cannot(network, slurm, tmp_path):
    folder = write_folder(tmp_path / "my job", batch_script.files(make_job("1")))
    (tmp_path / "train.py").write_text("raise SystemExit('the wrong program')")
    (tmp_path / "json.py").write_text("raise SystemExit('not the standard library')")
    with BatchJob(network, slurm, tmp_path, script="my job/train.sbatch") as job:
        assert job.wait() == "COMPLETED" and list(reports(tmp_path)) == ["worker:0"], job.output
    (folder / "train.py").unlink()
    with BatchJob(network, slurm, folder) as job:
        assert job.wait() == "FAILED" and "train.py is neither beside this file nor in" in job.output


def test_names_and_options_stay_text(submit, tmp_path):
    python = tmp_path / f"{ODD}\r\n#PBS -N other"
    python.write_text(f'#!/bin/sh\necho Welcome\nexport STARTED_BY=odd\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    setup = [f"export FIRST={shlex.quote(ODD)}", "export SECOND='one\n#PBS -N other'  # a comment"]
    name = f"{ODD}\n#SBATCH --hold\ntouch hacked"
    job = submit(make_job("1", name, slurm={"comment": ODD, "jobid": "7", "x11": ""}, setup=setup, python=str(python)))
    assert job.wait() == "COMPLETED", job.output
    assert job.field("Name") == name.replace("\n", " ") and job.field("Comment") == ODD
    report = reports(tmp_path)["worker:0"]
    assert (report["FIRST"], report["SECOND"], report["STARTED_BY"]) == (ODD, "one\n#PBS -N other", "odd")
    assert not (tmp_path / "hacked").exists()


def test_the_python_can_be_named_at_submission_with_no_other_variable_passed_on(submit, tmp_path):
    export = f"--export=TRAIN_PYTHON={sys.executable},SLURM_CONF,PATH={os.defpath}"
    job = submit(make_job("1", python="/no/python", setup=["export FROM_SETUP=yes"]), export)
    assert job.wait() == "COMPLETED", job.output
    assert column(tmp_path, "FROM_SETUP") == {"worker:0": "yes"}


def test_too_little_memory_is_named_and_the_advice_works(network, submit):
    frugal = Slurm(network, FRUGAL)
    job = submit(make_job(), slurm=frugal)
    assert job.wait() == "COMPLETED" and "A task has 256M of memory" in job.output, job.output
    job = submit(make_job(), job.output.partition("Add ")[2].partition(".")[0], slurm=frugal)
    assert job.wait() == "COMPLETED" and "memory" not in job.output, job.output
