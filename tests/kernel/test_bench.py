"""%tfbench and tfnb.bench."""

import pytest

from ..support.kernel import wait_for


def test_measures_every_size_beside_the_socket(nb):
    names = nb.value("tfnb.current().run('[name for name in dir() if name[0].isalpha()]', 'all')")
    cell = nb.run("%tfbench --sizes 4,0.001 -o rates")
    assert nb.value("(rates.source, rates.destination)") == ("worker:0", "ps:0")
    small, large = nb.value("[vars(row) for row in rates.rows]")
    assert (small.pop("megabytes"), large.pop("megabytes")) == (0.001, 4)
    assert small.keys() == {"local", "distributed", "fetched", "socket"}
    assert all(0 < small[column] < large[column] for column in small)
    assert f"{large['distributed']:,.0f}" in cell.text
    assert not cell.stderr
    assert cell.data("image/png")
    assert nb.run("rates").data("text/html") == cell.data("text/html")
    assert nb.value("tfnb.current().run('[name for name in dir() if name[0].isalpha()]', 'all')") == names


def test_the_vector_really_crosses_between_the_tasks_named(nb):
    nb.run("with tfnb.profile() as report, tfnb.device('worker:0'): tfnb.bench('ps:0', 'worker:1', sizes=[1])")
    adders = nb.value("{span.task for span in report.spans if span.op == 'AssignAddVariableOp'}")
    reads = nb.value("{(s.peer, s.task) for s in report.spans if s.op == '_Recv' and 'ReadVariable' in s.name}")
    assert adders == {"worker:1"}
    assert reads == {("ps:0", "worker:1")}


def test_a_wrong_sum_is_an_error(nb):
    cell = nb.fail(
        """
        from unittest import mock
        Variable = type(tf.Variable(0))
        with mock.patch.object(Variable, "assign_add", Variable.assign_sub):
            tfnb.bench(sizes=[0.01])
        """,
        "Error",
    )
    assert "The sum on /job:ps/replica:0/task:0/device:CPU:0 is wrong" in cell.text


def test_frees_its_memory_also_after_an_interrupt(nb):
    nb.run("%tfcluster restart")  # memory that the tasks have kept from earlier work would spoil the baseline
    tasks = [nb.task_process(name) for name in ("worker:0", "ps:0")]

    def grown():
        return max(task.memory_info().rss - start for task, start in zip(tasks, before, strict=True)) / 1e6

    nb.run("%tfbench --sizes 0.01")
    before = [task.memory_info().rss for task in tasks]
    nb.run("%tfbench --sizes 100 --rounds 1")
    wait_for(lambda: grown() < 60, "the memory to come back", 30)
    cell = nb.begin("%tfbench --sizes 100 --rounds 1000")
    wait_for(lambda: grown() > 190, "the vectors")
    assert nb.interrupt(cell).error["ename"] == "KeyboardInterrupt"
    wait_for(lambda: grown() < 60, "the memory to come back", 30)


def test_a_task_that_can_run_no_python_costs_only_the_socket(nb):
    nb.run("%%tftask worker:0 --background\nimport time; time.sleep(600)")
    cell = nb.run("%tfbench worker:0 worker:1 --sizes 0.01 -o rates\n%tfcluster interrupt")
    assert nb.value("rates.rows[0].socket") is None and nb.value("rates.rows[0].distributed") > 0
    assert "The bare socket is left out" in cell.text and "still running on worker:0" in cell.text


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("ps:0 ps:0", "both the source and the destination"),
        ("worker ps", "names 2 tasks"),
        ("worker:7", "no task worker:7"),
        ("--sizes big", "not a size in MB"),
        ("--sizes 0", "can't be measured"),
        ("--sizes nan", "can't be measured"),
        ("--sizes 5000", "up to 2,000"),
        ("--rounds 0", "above 0"),
        ("-o for", "not a Python name"),
    ],
)
def test_bad_lines(nb, line, complaint):
    assert complaint in nb.fail(f"%tfbench {line}", "Error").text


def test_dead_and_paused_tasks_are_named(nb):
    assert "resume worker:1" in nb.fail("%tfcluster pause worker:1\n%tfbench", "Error").text
    assert "restart ps:0" in nb.fail("%tfcluster resume\n%tfcluster kill ps\n%tfbench", "Error").text
