"""``%%tfdevice``."""

from typing import Any

from .._placement.scopes import BALANCES, device
from .._spec.command import Completes, Option, is_python_name
from .._views.variables import reporting_new_variables
from .base import Invocation, magic


@magic(
    "%%tfdevice DEVICE",
    Option("--variables TASKS", "spread new variables over those tasks; ops stay on the device", nargs="+"),
    Option(f"--balance {'|'.join(BALANCES)}", "each to the emptiest task, or to the next", choices=BALANCES),
    Option("--strict", "fail, where soft placement would move an op to another device"),
    Option("--graph NAME", "build into that TF1 graph, which is made if the name is new"),
    at_least=1,
    at_most=1,
    completes=Completes.DEVICES,
    usage_note=", as in: %%tfdevice ps:0",
)
def tfdevice(call: Invocation) -> Any:
    """Run this cell in the notebook, with its variables and ops placed on a device.

    The device is a task (ps:0, or ps for the job's first) or any of TensorFlow's spellings, whole or partial:
    /job:worker/task:1, /job:ps/task:0/device:CPU:0, /cpu:0.

        %%tfdevice ps:0
        w = tf.Variable(tf.zeros([784, 10]))
    """
    __tracebackhide__ = True
    given = call.parse()
    if given.balance and not given.variables:
        call.command.error("--balance needs --variables")
    if given.graph is not None and not is_python_name(given.graph):
        call.command.error(f"{given.graph!r} can't be the name of a graph")
    graph = call.shell.user_ns.get(given.graph)
    if given.graph and graph is None:
        import tensorflow as tf

        graph = tf.Graph()
    tasks = given.variables and " ".join(given.variables)
    with device(given.text, variables=tasks, balance=given.balance or "size", strict=given.strict, graph=graph):
        call.keep(given.graph, graph)
        with reporting_new_variables(graph):
            return call.run_body()
