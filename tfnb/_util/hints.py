"""Hints for TensorFlow's and Keras's well-known errors, chosen by the error's text and by where it was met."""

import enum
import re
import traceback

_REMOVED = (
    r"(?:tensorflow[\w.]*' has no attribute '{0}'|No module named 'tensorflow[\w.]*\.{0}'"
    r"|cannot import name '{0}' from 'tensorflow)"
)

# Each table has hints by pattern. The first that matches is given.
_OP_ERRORS = {
    r"Unable to find the relevant tensor remote_handle|contains an invalid device"
    r"|Unable to find a context_id|No worker known as": (
        "A value that this call uses lived on a task that has since been restarted or stopped. "
        "Run the cell that made it again."
    ),
    r"Session \w+ is not found|Graph handle is not found|Session handle is not found": (
        "A task that this session used was restarted. Make a new Session, and initialise or restore the "
        "variables that the task held."
    ),
    r"Could not find variable .*(?:deleted|uninitialized)": (
        "In a TF1 graph, a variable exists on its task only once its initializer has run there, and until that "
        "task restarts. TF1 graphs share no variables with eager code."
    ),
    r"Trying to access resource .* located in device": (
        "An op that takes a variable's handle must run on that variable's device, and jit_compile=True puts "
        "a whole function on one device. Read the variable first, or compile only the local part."
    ),
    r"Cannot assign a device for operation|Could not satisfy device specification|unknown device": (
        "No running task has the device that was asked for. %tfcluster status lists the tasks and devices."
    ),
    r"failed to connect to all addresses|Socket closed|Connection reset by peer": (
        "The connection to a task broke. %tfcluster status shows whether it is still running."
    ),
}
_KERAS_ERRORS = {
    r"Attempt to convert a value \(PerReplica|pass this dataset to `?ClusterCoordinator.create_per_worker_dataset": (
        "Keras 3's fit does not work under multi-worker or parameter-server strategies. Either write a custom loop "
        "with strategy.run, which works with Keras 3, or start the cluster with --legacy-keras and use tf.keras."
    ),
}
_SCRIPT_ERRORS = {
    _REMOVED.format("contrib"): (
        "tf.contrib was removed in TensorFlow 2.0, and --tf1 can't bring it back. Replace that call: most of it "
        "moved to tf.layers, tf.nn.rnn_cell, tf.data, or the tf_slim package."
    ),
    _REMOVED.format("estimator") + "|No module named 'tensorflow_estimator'": (
        "tf.estimator was removed in TensorFlow 2.16, and --tf1 can't bring it back. Train with "
        "MonitoredTrainingSession under --tf1, or with Keras and a strategy."
    ),
    _REMOVED.format(r"examples[\w.]*"): (
        "tensorflow.examples is no longer part of TensorFlow. For MNIST, use tf.keras.datasets.mnist.load_data()."
    ),
    r"is not available with Keras 3|Keras cannot be imported|No module named 'tf_keras'": (
        "This needs Keras 2. Install it with: pip install tf-keras, and run with --tf1 or "
        "--legacy-keras before the script's name."
    ),
    r"Attempt to convert a value \(PerReplica|ClusterCoordinator.create_per_worker_dataset"
    r"|Invalid reduction dimension \d+ for input with 0 dimensions": (
        "Keras 3's fit does not work under this strategy. Add --legacy-keras before the script's name, or write "
        "a custom training loop."
    ),
    r"There is no id for task_type 'ps'|MultiWorkerMirroredStrategy would hang": (
        "All-reduce uses no parameter server. Leave it out of the shape: 2, not 2 1."
    ),
    r"Disallowed task type found in": (
        "The strategies take only the jobs chief, worker, ps and evaluator. In the shape, write chief for master."
    ),
    r"Missing parentheses in call to '(?:print|exec)'|name 'xrange' is not defined": (
        "This is Python 2 code. Convert it to Python 3 first; TensorFlow 1's own calls can stay, under --tf1."
    ),
}
_TF1_CODE_ERRORS = {
    r"module 'tensorflow[\w.]*' has no attribute '(?:app|flags|logging|gfile|layers|placeholder\w*|\w*Session"
    r"|ConfigProto|Server|replica_device_setter|Supervisor|Saver|\w+Optimizer|get_variable|variable_scope"
    r"|\w*global_step|\w+_variables_initializer|\w+_default_graph|set_random_seed|(?:random|truncated)_\w+)'": (
        "This looks like TensorFlow 1 code. To run it as it is, add --tf1 before the script's name."
    ),
}


class Scope(enum.Enum):
    """Where an error was met, and the hints that apply there."""

    OP_ERROR = _OP_ERRORS  # a TensorFlow error, in the notebook or in a task cell
    KERAS_ERROR = _KERAS_ERRORS  # any other error there that passed through Keras 3
    TF1_SCRIPT = _SCRIPT_ERRORS  # a script's failure under --tf1
    TF2_SCRIPT = _TF1_CODE_ERRORS | _SCRIPT_ERRORS


def hint_for(text: str, scope: Scope) -> str | None:
    return next((hint for pattern, hint in scope.value.items() if re.search(pattern, text)), None)


def keras_hint_for(error: BaseException) -> str | None:
    """The hint for an error of Keras 3. Those are plain Python errors, which the hooks on OpError never see."""
    frames = traceback.walk_tb(error.__traceback__)
    from_keras_3 = any(frame.f_globals.get("__name__", "").startswith("keras.") for frame, _ in frames)
    return hint_for(str(error), Scope.KERAS_ERROR) if from_keras_3 else None
