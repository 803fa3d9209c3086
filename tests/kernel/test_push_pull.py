"""%tfpush, %tfpull, and the Python calls under them."""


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
