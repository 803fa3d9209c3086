"""Keras objects travel whole between the notebook and its tasks."""

import pytest

DEFINITIONS = """
layers = keras.layers
x = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
y = x.sum(axis=1, keepdims=True)

class Scale(layers.Layer):  # it has neither get_config nor a registration
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=(shape[-1],), initializer="ones")
    def call(self, inputs):
        self.add_loss(0.01 * tf.reduce_sum(self.gain**2))
        return inputs * self.gain * self.factor

class Net(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.stack = [layers.Dense(width, activation=swish), Scale(2.0)]
        self.heads = {"only": layers.Dense(1)}
        self.seen = keras.metrics.Sum(name="seen")
    def call(self, inputs):
        for layer in self.stack:
            inputs = layer(inputs)
        return self.heads["only"](inputs)
    def train_step(self, data):
        self.seen.update_state(1.0)
        return super().train_step(data)

class Huber(keras.losses.Loss):
    def __init__(self, delta):
        super().__init__()
        self.delta = delta
    def call(self, true, predicted):
        return tf.sqrt(self.delta + tf.square(true - predicted))

def swish(value): return value * tf.sigmoid(value)
def worst(true, predicted): return tf.reduce_max(tf.abs(true - predicted), axis=-1)

def sequential():
    stack = [layers.Dense(3), layers.BatchNormalization(), Scale(0.5), layers.Dense(1)]
    return keras.Sequential([keras.Input([4]), *stack])

def functional():
    inputs, shared, normalize = keras.Input([4]), layers.Dense(4, activation=swish), layers.Normalization()
    normalize.adapt(x)
    hidden = layers.Lambda(lambda value: value * 2)(shared(shared(normalize(inputs))) + inputs)
    return keras.Model(inputs, Net(3)(hidden))

def recurrent():
    stack = [layers.Reshape([4, 1]), layers.Conv1D(2, 2), layers.GRU(2, unroll=True), layers.Dense(1)]
    return keras.Sequential(stack)

def subclassed(): return Net(3)

def compiled(make):
    model = make()
    rate = keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)
    model.compile(keras.optimizers.Adam(rate), Huber(0.3), metrics=["mae", worst])
    return model

def epoch(model):
    history = model.fit(x, y, batch_size=8, shuffle=False, verbose=0).history
    numbers = [*(history[name][0] for name in sorted(history)), *model.predict(x, verbose=0).ravel()]
    return [float(number) for number in [*numbers, model.optimizer.iterations.numpy()]]
"""


@pytest.fixture(params=["keras", "tf_keras"])
def nb(nb, request):
    nb.run(f"import {request.param} as keras\ntf.get_logger().setLevel('ERROR')\n{DEFINITIONS}")
    return nb


def on_worker(nb, code):
    return nb.value(f"tfnb.current().run({code!r}, on='worker:0', timeout=60)['worker:0']")


@pytest.mark.parametrize("make", ["sequential", "functional", "recurrent", "subclassed"])
def test_training_goes_on_after_a_push_and_a_pull_as_if_the_model_had_stayed(nb, make):
    nb.run(f"model = original = compiled({make})\nepoch(model)\n%tfpush model epoch --to worker:0")
    assert on_worker(nb, "epoch(model)") == pytest.approx(nb.value("epoch(original)"), abs=1e-5)
    assert not nb.run("%tfpull model --from worker:0").text
    assert nb.value("model is not original and type(model) is type(original)")
    assert nb.value("epoch(model)") == pytest.approx(nb.value("epoch(original)"), abs=1e-5)
    assert nb.value("[len(model.weights), len(model.layers)] == [len(original.weights), len(original.layers)]")


def test_a_pull_leaves_the_notebooks_classes_as_they_are(nb):
    nb.run("call = Net.call\n%tfpush compiled subclassed epoch --to worker:0")
    nb.run("%%tftask worker:0\nmodel = compiled(subclassed)\nepoch(model)\nhistory = model.fit(x, y, verbose=0)")
    nb.run("%tfpull model history --from worker:0")
    assert nb.value("[type(model) is Net, Net.call is call, history.model is model]") == [True] * 3
    assert nb.value("history.history") == on_worker(nb, "history.history")


def test_a_class_of_the_task_comes_with_its_model(nb):
    nb.run("%tfpush keras --to worker:0")
    nb.run("""
        %%tftask worker:0
        offset = 3.0
        class Shift(keras.layers.Layer):
            def call(self, inputs): return inputs + offset
        model = keras.Sequential([keras.Input([1]), Shift()])
    """)
    nb.run("offset = 100.0\n%tfpull model --from worker:0")
    assert nb.value("[float(model(tf.ones([1, 1]))[0, 0]), offset]") == [4.0, 100.0]


def test_lookup_layers_and_random_state_arrive(nb):
    nb.run("""
        tf.random.set_seed(None)  # tf-keras's dropout follows the process's seed, which another test may have set
        tfnb.current().run("tf.random.set_seed(None)", on="worker:0")
        words = layers.TextVectorization(output_sequence_length=3)
        words.adapt(["the cat", "the dog sat"])
        numbers, dropout = layers.IntegerLookup(vocabulary=[7, 9]), layers.Dropout(0.5, seed=1)
        def apply(): return [words(["dog the hen"]).numpy().tolist(), numbers(tf.constant([9, 8])).numpy().tolist()]
        def drop(): return dropout(tf.ones(30), training=True).numpy().tolist()
        if keras.__name__ == "keras": drop()  # tf-keras keeps no state for it
        %tfpush apply drop --to worker:0
    """)
    assert on_worker(nb, "[apply(), drop()]") == nb.value("[apply(), drop()]")
    assert on_worker(nb, "list(map(str, words.get_vocabulary()))") == nb.value("list(map(str, words.get_vocabulary()))")


def test_an_optimizer_pushed_later_trains_the_model_that_the_task_has(nb):
    nb.run("""
        model, optimizer = sequential(), keras.optimizers.Adam(0.1)
        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - y))
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss
        def predict(): return float(model(x)[0, 0])
        step()
        %tfpush predict --to worker:0
        %tfpush step --to worker:0
    """)
    expected = nb.value("[float(step()), float(step()), predict()]")
    assert on_worker(nb, "[float(step()), float(step()), predict()]") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("registered", [True, False])
def test_a_file_saved_on_a_task_loads_in_the_notebook(nb, registered):
    nb.run(f"""
        {"@keras.saving.register_keras_serializable()" * registered}
        class Cross{registered}(layers.Layer):
            def call(self, inputs): return inputs * inputs
        def make(): return keras.Sequential([keras.Input([4]), layers.Dense(2), Cross{registered}()])
        %tfpush make x --to worker:0
    """)
    expected = on_worker(nb, "model = make(); model.save('task.keras'); model(x).numpy().tolist()")
    load = f"keras.models.load_model('task.keras', { ({} if registered else '''{'CrossFalse': CrossFalse}''') })"
    assert nb.value(f"{load}(x).numpy().tolist()") == on_worker(nb, f"{load}(x).numpy().tolist()") == expected


def test_a_file_with_a_class_of_the_task_gets_advice_that_works(nb):
    nb.run("%tfpush keras --to worker:0")
    nb.run("""
        %%tftask worker:0
        @keras.saving.register_keras_serializable()
        class Triple(keras.layers.Layer):
            def call(self, inputs): return inputs * 3
        keras.Sequential([keras.Input([1]), Triple()]).save("task.keras")
    """)
    load = "float(keras.models.load_model('task.keras')(tf.ones([1, 1]))[0, 0])"
    assert "%tfpull NAME --from worker:0" in nb.fail(load).traceback
    nb.run("%tfpull Triple --from worker:0")
    assert nb.value(load) == 3


def test_what_cannot_arrive_whole_is_refused_by_name(nb):
    nb.run("import threading\nmodel = subclassed()\nmodel.lock = threading.Lock()")
    assert "Net.lock" in nb.fail("%tfpush model", "Error").traceback
    nb.run("del model.lock\n%tfpush model")
    nb.run("%%tftask worker:0\nmodel.rows = iter(tf.data.Dataset.range(3))")
    assert "an iterator" in nb.fail("%tfpull model --from worker:0", "TaskError").traceback


def test_a_pull_from_one_worker_joins_no_collective(nb):
    nb.run("%tfpush sequential x")
    nb.run("""
        %%tftask
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        options = dict(synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM)
        with strategy.scope():
            model = sequential()
            seen = tf.Variable(0.0, name="seen", **options)
        def step():
            model(x + task.index, training=True)
            seen.assign_add(1.0 + task.index)
        strategy.run(tf.function(step))
        def weights(): return [weight.tolist() for weight in model.get_weights()]
    """)
    notice = nb.run("%tfpull seen model --from worker:1").stderr
    assert nb.value("[float(seen), model(x).shape[0]]") == [2.0, 16]
    assert "only what worker:1 saw" in notice and "seen" in notice and "leave out --from" in notice
    assert not nb.run("%tfpull seen model").text
    assert nb.value("float(seen['worker:0'])") == 3.0
    nb.run("whole = tfnb.current().run('weights()')['worker:1']")
    assert nb.value("all(np.allclose(a, b) for a, b in zip(model['worker:1'].get_weights(), whole, strict=True))")


def test_tasks_copy_and_gather_objects_of_the_notebooks_classes(nb):
    nb.run("class Halve(tf.keras.layers.Layer):\n    def call(self, x): return x / 2\n%tfpush Halve")
    nb.run("""%%tftask
import tfnb
strategy = tf.distribute.MultiWorkerMirroredStrategy()
layers = [tfnb.local_copy(Halve()), *tfnb.gather(strategy, Halve(name=task.job + str(task.index))).values()]
assert [type(layer) for layer in layers] == [Halve] * 3 and layers[2].name == "worker1"
assert tfnb.sharder(strategy)([0, 1, 2]) == [[0, 2], [1]][task.index]""")
    assert "MultiWorkerMirroredStrategy" in nb.fail("tfnb.gather(tf.distribute.get_strategy(), 1)").text
