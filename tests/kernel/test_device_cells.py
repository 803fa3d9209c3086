"""%%tfdevice."""

import re

import pytest

PS = "/job:ps/replica:0/task:0/device:CPU:0"
WORKER_1 = "/job:worker/replica:0/task:1/device:CPU:0"
NOTEBOOK = "/job:localhost/replica:0/task:0/device:CPU:0"


@pytest.mark.parametrize(
    ("spelling", "device"),
    [
        ("ps:0", PS),
        ("ps", PS),
        ("/job:ps", PS),
        ("'/job:ps/task:0'  # the parameter server", PS),
        (f'"{WORKER_1}"', WORKER_1),
        ("job:worker/task:1/cpu:0", WORKER_1),
        ("/task:1", WORKER_1),
        ("worker:{len('x')}", WORKER_1),
        ("{tfnb.current()['worker:1']}", WORKER_1),
        ("/cpu:0", NOTEBOOK),
        ("notebook", NOTEBOOK),
    ],
)
def test_variable_lands_on_the_device(nb, spelling, device):
    nb.run(f"%%tfdevice {spelling}\nplaced = tf.Variable([1.0, 2.0])")
    assert nb.value("(placed.device, placed.numpy().tolist())") == (device, [1.0, 2.0])


def test_worker_computes_gradients_of_weights_on_the_ps(nb):
    nb.run("%%tfdevice ps:0\nw = tf.Variable([1.0, 2.0])")
    nb.run("""
        %%tfdevice worker:1
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(w * w)
        gradient = tape.gradient(loss, w)
        w.assign_sub(0.25 * gradient)
    """)
    assert nb.value("[gradient.device, w.device, w.numpy().tolist()]") == [WORKER_1, PS, [0.5, 1.0]]


def test_behaves_as_an_ordinary_cell(nb):
    cell = nb.run("""
        %%tfdevice ps:0
        scale = 3
        words = !echo hi
        %time scaled = [scale * i for i in range(3)]
        def f(): return scale
        scaled, f(), words[0]
    """)
    assert cell.data("text/plain") == ["([0, 3, 6], 3, 'hi')"]
    assert nb.value("Out[max(Out)]") == ([0, 3, 6], 3, "hi")
    assert not nb.run("%%tfdevice ps:0\n'é' * 2;  # quiet").outputs
    assert "Wall time" in nb.run("%%tfdevice ps:0\n%%time\ninner = tf.ones(2) + 1").text
    assert nb.value("inner.device") == PS


def test_traceback_has_the_cells_own_lines_and_the_scope_ends(nb):
    text = nb.fail("%%tfdevice ps:0\n\n\nx = 1\ny = x / 0", "ZeroDivisionError").traceback
    assert re.search(r"Cell In\[\d+\], line 5", text) and re.search(r"-> 5 y = x / 0", text)
    assert "run_cell_magic" not in text and "tfnb/" not in text
    assert nb.value("(tf.ones(2) + 1).device") == NOTEBOOK


def test_syntax_error_runs_nothing(nb):
    text = nb.fail("%%tfdevice ps:0\nran_anyway = True\nx = = 1", "SyntaxError").traceback
    assert "line 3" in text and "tfnb/" not in text
    assert not nb.value("'ran_anyway' in globals()")


def test_remote_error_surfaces_in_the_cell_that_caused_it(nb):
    nb.fail("%%tfdevice worker:0\nunused = tf.gather(tf.range(3), 7)", "InvalidArgumentError")
    assert nb.run("%%tfdevice worker:0\nint(tf.gather(tf.range(3), 2))").text == "2"


def test_what_a_task_prints_for_the_notebook_shows_under_its_name(nb):
    nb.run("@tf.function\ndef report(x):\n    if x > 0:\n        tf.print('value', x)")
    assert nb.run("%%tfdevice worker:1\nreport(tf.constant(7))").text == "[worker:1] value 7"
    assert nb.run("with tf.device('/job:ps'): tf.print('plain cell')").text == "[ps:0] plain cell"
    assert nb.run("tfnb.current().run('print(1)', on='ps');").text == "[ps:0] 1"
