"""``%tfrun``."""

from __future__ import annotations

import re
from typing import Any

from IPython.core.magic import line_magic, magics_class, needs_local_scope, no_var_expand

from .._scripts.run import ScriptRun
from .._scripts.script import PLACEHOLDERS
from .._views.scripts import watched
from . import line as lines
from .base import TfnbMagics
from .run_line import parse_run

_ESCAPED_PLACEHOLDER = re.compile(rf"\{{\{{({'|'.join(PLACEHOLDERS)})\}}\}}")


@magics_class
class ProgramMagics(TfnbMagics):
    @no_var_expand
    @needs_local_scope
    @line_magic
    def tfrun(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        """Run an unchanged program: a fresh process for each task, with a TF_CONFIG and a live pane.

        ::

            %tfrun 2 1 train.py --steps 100         two workers and a parameter server
            %tfrun master=1 worker=2 ps=1 --tf1 old.py --job_name={job} --task_index={index}
                --tf1           `import tensorflow` gives TensorFlow 1's API
                --legacy-keras  tf.keras is Keras 2, whose fit works under the strategies
                --env K=V       an environment variable for the tasks; may be repeated
                --gpus N        GPUs for each worker, given in turn; a ps sees none
                --timeout S     stop everything after S seconds
                --grace S       how long workers may outlast the chief (10 seconds unless told)
                --logs DIR      keep each task's whole output there

        Options go before the script. After it, {job}, {index}, {hosts}, {ps_hosts} and {worker_hosts} are
        filled in for each task, and any other {name} from the notebook. The run ends with its chief or
        master, or else with its last worker. It needs no cluster, and leaves a running one alone; if that
        is on other hosts, so is the run.
        """
        # Placeholders, escaped or not, pass through the notebook's substitution unchanged.
        kept = {name: f"{{{name}}}" for name in PLACEHOLDERS}
        kept |= {f"_escaped_{name}": f"{{{{{name}}}}}" for name in PLACEHOLDERS}
        words = lines.split(_ESCAPED_PLACEHOLDER.sub(r"{_escaped_\1}", line), self._namespace(local_ns) | kept)
        with ScriptRun(parse_run("%tfrun", words)) as run, watched(run):
            run.execute()
