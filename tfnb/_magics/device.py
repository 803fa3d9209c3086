"""``%%tfdevice``."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.core.magic import cell_magic, magics_class, needs_local_scope, no_var_expand

from .._placement import inventory, scopes
from .._views.live import show
from .._views.variables import made_bundle
from . import line as lines
from .base import TfnbMagics
from .bodies import run_body

_USAGE = (
    "%%tfdevice DEVICE [--variables TASKS [--balance size|round-robin]] [--strict] [--graph NAME], "
    "as in: %%tfdevice ps:0"
)


@magics_class
class DeviceMagics(TfnbMagics):
    @no_var_expand
    @needs_local_scope
    @cell_magic
    def tfdevice(self, line: str, cell: str, local_ns: dict[str, Any] | None = None) -> Any:
        """Run this cell in the notebook, with its variables and ops placed on a device.

        ::

            %%tfdevice ps:0
            w = tf.Variable(tf.zeros([784, 10]))

        The device is a task (ps:0, or ps for the job's first) or any of TensorFlow's spellings, whole or
        partial: /job:worker/task:1, /job:ps/task:0/device:CPU:0, /cpu:0.

        --variables TASKS   spread new variables over those tasks, while ops stay on the device
        --balance HOW       size (each to the task that holds the fewest bytes) or round-robin
        --strict            fail, where soft placement would move an op to another device
        --graph NAME        build into that TF1 graph, which is made if the name is new
        """
        __tracebackhide__ = True
        parser = lines.Parser(_USAGE)
        parser.add_argument("--variables", nargs="+")
        parser.add_argument("--balance", choices=scopes.BALANCES)
        parser.add_argument("--strict", action="store_true")
        parser.add_argument("--graph")
        options = parser.parse(self._words(line, local_ns), at_least=1, at_most=1)
        if options.balance and not options.variables:
            parser.error("--balance needs --variables")
        if options.graph is not None and (not options.graph.isidentifier() or keyword.iskeyword(options.graph)):
            parser.error(f"{options.graph!r} can't be the name of a graph")
        graph = self._graph(options.graph) if options.graph else None
        variables = options.variables and " ".join(options.variables)
        balance = options.balance or "size"
        with scopes.device(options.text, variables=variables, balance=balance, strict=options.strict, graph=graph):
            if graph is not None:
                self.shell.user_ns[options.graph] = graph
            records, in_graph = inventory.records(), inventory.graph_variables(graph) if graph else []
            value = run_body(self.shell, f"%%tfdevice {line}", cell)
        made = inventory.made_since(records)
        made += [variable for variable in inventory.graph_variables(graph) if variable not in in_graph] if graph else []
        if made:
            show(made_bundle(made))
        return value

    def _graph(self, name: str) -> Any:
        import tensorflow as tf

        graph = self.shell.user_ns.get(name)
        return tf.Graph() if graph is None else graph
