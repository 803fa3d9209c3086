"""%tfpush, %tfpull, and the Python calls under them."""

import pytest


def test_arrays_and_tensors_go_both_ways(nb):
    nb.run("big = np.arange(2_000_000).reshape(1000, -1).T; small = tf.constant([1.5, 2.5])")
    nb.run("%%tfdevice ps:0\nremote = tf.Variable([7])")
    nb.run("%tfpush big, small remote")
    nb.run("%%tftask\nbig += task.index\nsmall = small * 2 + float(remote[0])")
    nb.run("original = big\n%tfpull big small --from worker:1")
    assert nb.value("[bool((big == original + 1).all()), big.flags.writeable]") == [True, True]
    assert nb.value("[tf.is_tensor(small), small.numpy().tolist()]") == [True, [10.0, 12.0]]


def test_pull_from_several_tasks_gives_a_dict(nb):
    nb.run("%%tftask all\nwho = task.index")
    nb.run("%tfpull who")
    assert nb.value("who") == {"worker:0": 0, "worker:1": 1}
    nb.run("%tfpull who --from worker:1 ps")
    assert nb.value("who") == {"worker:1": 1, "ps:0": 0}


def test_functions_and_classes_bring_their_globals_and_see_the_tasks(nb):
    nb.run("""
        rate = 10
        def helper(x): return x * rate
        class Scaler:
            def __call__(self, x): return helper(x) + task.index
        scaler = Scaler()
        %tfpush Scaler scaler
    """)
    results = nb.value("tfnb.current().run('scaler(2), isinstance(scaler, Scaler)')")
    assert results == {"worker:0": (20, True), "worker:1": (21, True)}


def test_a_tasks_own_names_are_replaced_only_by_name(nb):
    nb.run("size = 1\ndef get_size(): return size\n%tfpush get_size")
    nb.run("%%tftask worker:1\nsize = 'own'")
    nb.run("size = 2\n%tfpush get_size")
    assert nb.value("tfnb.current().run('get_size()')") == {"worker:0": 2, "worker:1": "own"}
    nb.run("%tfpush size")
    assert nb.value("tfnb.current().run('get_size()')") == {"worker:0": 2, "worker:1": 2}


def test_traced_tf_function_and_keras_model_arrive_working(nb):
    nb.run("""
        import keras
        @tf.function
        def absolute(x):
            if x < 0:
                x = -x
            return x
        absolute(tf.constant(1.0))
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, kernel_initializer="ones")])
        %tfpush absolute model
    """)
    cell = nb.run("%%tftask worker:0\nfloat(absolute(model(tf.constant([[-1.0, -2.0]]))[0, 0]))")
    assert cell.text == "[worker:0] Out: 3.0"


def test_error_in_a_pushed_function_shows_its_line(nb):
    nb.run("def fragile():\n    return {}['key']\n%tfpush fragile")
    assert "return {}['key']" in nb.fail("%%tftask worker:0\nfragile()").traceback


def test_name_error_suggests_tfpush_only_for_the_notebooks_names(nb):
    nb.run("only_here = 1")
    assert "%tfpush only_here" in nb.fail("%%tftask\nonly_here").traceback
    assert "%tfpush only_here --to ps:0" in nb.fail("%%tftask ps\nonly_here").traceback
    assert "%tfpush" not in nb.fail("%%tftask\nnowhere").traceback


def test_unpicklable_push_names_the_value_and_sends_nothing(nb):
    nb.run("import threading; harmless = 1; lock = threading.Lock()")
    assert "`lock` can't be copied" in nb.fail("%tfpush harmless lock", "Error").traceback
    assert nb.value("""tfnb.current().run("'harmless' in globals()", on="worker:0")""") == {"worker:0": False}


def test_failed_pull_changes_nothing(nb):
    nb.run("kept = 'notebook'")
    nb.run("%%tftask\nkept = 'task'; generator = (i for i in [])")
    assert "generator can't be copied" in nb.fail("%tfpull kept generator", "TaskError").traceback
    assert "'absent' is not defined" in nb.fail("%tfpull kept absent", "TaskError").traceback
    assert nb.value("kept") == "notebook"


def test_run_and_submit_take_callables(nb):
    assert nb.value("tfnb.current().run(lambda: tfnb.this_task().name, on='ps')") == {"ps:0": "ps:0"}
    nb.run("job = tfnb.current().submit(lambda: task.index * 2, on=tfnb.current().tasks[:2])")
    assert nb.value("[job.wait(), job.done]") == [{"worker:0": 0, "worker:1": 2}, True]
    assert "not on a task" in nb.fail("tfnb.this_task()", "Error").traceback


def on_worker(nb, expression):
    return nb.value(f"tfnb.current().run({expression!r}, on='worker:0')['worker:0']")


STATES = {
    "variable": ("state = tf.Variable(0.0)", "state.assign_add(1.0)", "float(state)"),
    "array": ("state = np.zeros(300_000)", "state[-1] += 1", "float(state[-1])"),
    "list": ("state = []", "state.append(1)", "len(state)"),
    "number": ("state = 0", "global state; state += 1", "state"),
    "nested": ("state = {'a': [tf.Variable(0)]}", "state['a'][0].assign_add(1)", "int(state['a'][0])"),
    "class": ("class state: count = 0", "state.count += 1", "state.count"),
    "object": ("class Box: count = 0\nstate = Box()", "state.count += 1", "state.count"),
    "layer": (
        "import keras; state = keras.layers.Dense(1); state.build([1, 1])",
        "state.bias.assign_add([1.0])",
        "float(state.bias[0])",
    ),
}


@pytest.mark.parametrize("kind", STATES)
def test_a_dependency_never_overwrites_what_the_task_has_changed(nb, kind):
    make, change, read = STATES[kind]
    nb.run(f"{make}\ndef train(): {change}\n%tfpush train")
    nb.run("%%tftask worker:0\nfor _ in range(5): train()")
    cell = nb.run(f"def evaluate(): return {read}\n%tfpush evaluate")
    assert on_worker(nb, "evaluate()") == 5 and not cell.text
    assert nb.value(f"tfnb.current().run(lambda: {read})") == {"worker:0": 5, "worker:1": 0}

    # A change in the notebook reaches the task that has made none, and the other is named.
    notice = nb.run("train()\n%tfpush evaluate").stderr
    assert nb.value("tfnb.current().run('evaluate()')") == {"worker:0": 5, "worker:1": 1}
    assert "Kept the task's own `state` on worker:0" in notice
    nb.run(notice[notice.index("%tfpush") :])
    assert on_worker(nb, "evaluate()") == 1


def test_a_generator_of_random_numbers_goes_on_after_another_push(nb):
    nb.run("rng = np.random.default_rng(0)\ndef draw(): return int(rng.integers(1 << 60))\n%tfpush draw")
    first = on_worker(nb, "draw()")
    nb.run("%tfpush draw")
    assert [first, on_worker(nb, "draw()")] == nb.value("[draw(), draw()]")


def test_a_redefined_helper_reaches_the_task_with_its_caller(nb):
    nb.run("def helper(): return 1\ndef caller(): return helper()\n%tfpush caller")
    assert on_worker(nb, "caller()") == 1
    assert not nb.run("def helper(): return 2\n%tfpush caller").text
    assert on_worker(nb, "caller()") == 2


def test_a_later_dependency_shares_the_variables_that_the_task_has(nb):
    nb.run("v = tf.Variable(0)\nboth = [v]\ndef train(): v.assign_add(1)\n%tfpush train")
    nb.run("%%tftask worker:0\ntrain()")
    nb.run("def read(): return int(both[0])\n%tfpush read")
    assert on_worker(nb, "train() or read()") == 2


def test_names_pulled_together_share_what_they_share_on_the_task(nb):
    nb.run("%%tftask worker:0\nv = tf.Variable(1); both = [v]")
    nb.run("%tfpull v both --from worker:0")
    assert nb.value("both[0] is v")
