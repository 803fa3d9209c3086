"""What to do about the well-known failures of unchanged programs, chosen by their text."""

from __future__ import annotations

import re

_GONE = (
    r"(?:tensorflow[\w.]*' has no attribute '{0}'|No module named 'tensorflow[\w.]*\.{0}'"
    r"|cannot import name '{0}' from 'tensorflow)"
)
_ADVICE = [
    (
        _GONE.format("contrib"),
        "tf.contrib was removed in TensorFlow 2.0, and --tf1 can't bring it back. Replace that call: most of it "
        "moved to tf.layers, tf.nn.rnn_cell, tf.data, or the tf_slim package.",
    ),
    (
        _GONE.format("estimator") + "|No module named 'tensorflow_estimator'",
        "tf.estimator was removed in TensorFlow 2.16, and --tf1 can't bring it back. Train with "
        "MonitoredTrainingSession under --tf1, or with Keras and a strategy.",
    ),
    (
        _GONE.format(r"examples[\w.]*"),
        "tensorflow.examples is no longer part of TensorFlow. For MNIST, use tf.keras.datasets.mnist.load_data().",
    ),
    (
        r"is not available with Keras 3|Keras cannot be imported|No module named 'tf_keras'",
        "This needs Keras 2. Install it with: pip install tf-keras, and run with --tf1 or "
        "--legacy-keras before the script's name.",
    ),
    (
        r"Attempt to convert a value \(PerReplica|ClusterCoordinator.create_per_worker_dataset"
        r"|Invalid reduction dimension \d+ for input with 0 dimensions",
        "Keras 3's fit does not work under this strategy. Add --legacy-keras before the script's name, or write "
        "a custom training loop.",
    ),
    (
        r"There is no id for task_type 'ps'|MultiWorkerMirroredStrategy would hang",
        "All-reduce uses no parameter server. Leave it out of the shape: 2, not 2 1.",
    ),
    (
        r"Disallowed task type found in",
        "The strategies take only the jobs chief, worker, ps and evaluator. In the shape, write chief for master.",
    ),
    (
        r"Missing parentheses in call to '(?:print|exec)'|name 'xrange' is not defined",
        "This is Python 2 code. Convert it to Python 3 first; TensorFlow 1's own calls can stay, under --tf1.",
    ),
]
_V1_ONLY = (
    r"module 'tensorflow[\w.]*' has no attribute '(?:app|flags|logging|gfile|layers|placeholder\w*|\w*Session"
    r"|ConfigProto|Server|replica_device_setter|Supervisor|Saver|\w+Optimizer|get_variable|variable_scope"
    r"|\w*global_step|\w+_variables_initializer|\w+_default_graph|set_random_seed|(?:random|truncated)_\w+)'"
)


def advice_for(error: str, tf1: bool) -> str:
    if not tf1 and re.search(_V1_ONLY, error):
        return "This looks like TensorFlow 1 code. To run it as it is, add --tf1 before the script's name."
    return next((advice for pattern, advice in _ADVICE if re.search(pattern, error)), "")
