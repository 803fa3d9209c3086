"""The private parts of Keras that the repair relies on, and the check that this release has them."""

import functools
import importlib
import inspect
from typing import Any

import keras

OLDEST = (3, 10)

_TRAINER = "keras.src.backend.tensorflow.trainer"
_LOSS = "keras.src.losses.loss"
_OPTIMIZER = "keras.src.backend.tensorflow.optimizer:TFOptimizer"

# Each function, with the names of the parameters that it must begin with.
_FUNCTIONS = {
    "keras:Model.fit": "self x y batch_size epochs verbose callbacks",
    "keras:Model.evaluate": "self x y batch_size verbose sample_weight steps callbacks",
    "keras:Model.predict": "self x batch_size verbose steps callbacks",
    "keras:Model.make_predict_function": "self force",
    "keras:Model._make_function": "self step_function",
    "keras:Model._maybe_symbolic_build": "self iterator data_batch",
    "keras:Model._symbolic_build": "self iterator data_batch",
    f"{_TRAINER}:TFEpochIterator.__init__": "self distribute_strategy",
    f"{_TRAINER}:TFEpochIterator._get_iterator": "self",
    f"{_TRAINER}:TFEpochIterator.tf_sync": "self",
    f"{_TRAINER}:EpochIterator.__init__": "self x y sample_weight batch_size steps_per_epoch shuffle",
    "keras.src.trainers.data_adapters.array_data_adapter:ArrayDataAdapter.get_tf_dataset": "self",
    f"{_LOSS}:reduce_weighted_values": "values sample_weight mask reduction dtype",
    f"{_LOSS}:apply_mask": "sample_weight mask dtype reduction",
    f"{_LOSS}:scale_loss_for_distribution": "value",
    f"{_LOSS}:unscale_loss_for_distribution": "value",
    f"{_OPTIMIZER}.add_variable_from_reference": "self reference_variable name initializer",
    f"{_OPTIMIZER}._all_reduce_sum_gradients": "self grads_and_vars",
    f"{_OPTIMIZER}._backend_update_step": "self grads trainable_variables",
    f"{_OPTIMIZER}._apply_weight_decay": "self variables",
    f"{_OPTIMIZER}._distributed_tf_update_step": "self distribution grads_and_vars learning_rate",
    f"{_OPTIMIZER}._var_key": "self variable",
    "keras:Variable.__float__": "self",
    "keras:Variable.__int__": "self",
    "keras:Variable._initialize": "self value",
    "keras:Variable._direct_assign": "self value",
    "keras:layers.BatchNormalization._moments": "self inputs mask",
    "keras:layers.Embedding.call": "self inputs",
    "keras:metrics.Mean.update_state": "self values sample_weight",
    "keras:random.SeedGenerator.next": "self ordered",
    "keras.src.backend.common.stateless_scope:in_stateless_scope": "",
}


def find(path: str) -> Any:
    """The object at ``module:name.name``."""
    module, _, names = path.partition(":")
    return functools.reduce(getattr, filter(None, names.split(".")), importlib.import_module(module))


def difference() -> str | None:
    """How this release differs from those that the repair fits, in words; None if it does not."""
    major, minor = (int(part) if part.isdecimal() else 0 for part in [*keras.__version__.split("."), ""][:2])
    if major != OLDEST[0] or minor < OLDEST[1]:
        return f"the repair is for Keras {OLDEST[0]}, from {OLDEST[0]}.{OLDEST[1]} on"
    for path, parameters in _FUNCTIONS.items():
        name, expected = path.partition(":")[2], parameters.split()
        try:
            found = list(inspect.signature(find(path)).parameters)
        except (ImportError, AttributeError, TypeError):
            return f"it has no {name}"
        if found[: len(expected)] != expected:
            return f"its {name} has other parameters"
    return None
