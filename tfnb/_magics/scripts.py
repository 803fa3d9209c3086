"""``%tfrun``."""

import dataclasses
import re

from .._scripts.run import run_script
from .._scripts.script import PLACEHOLDERS
from .._views.scripts import following_scripts
from . import line
from .base import Invocation, Magic
from .run_line import RUN, run_arguments

_ESCAPED_PLACEHOLDER = re.compile(rf"\{{\{{({'|'.join(PLACEHOLDERS)})\}}\}}")


def _run(call: Invocation) -> None:
    # Placeholders, escaped or not, pass through the notebook's substitution unchanged.
    kept = {name: f"{{{name}}}" for name in PLACEHOLDERS}
    kept |= {f"_escaped_{name}": f"{{{{{name}}}}}" for name in PLACEHOLDERS}
    words = line.split(_ESCAPED_PLACEHOLDER.sub(r"{_escaped_\1}", call.line), call.namespace | kept)
    with following_scripts():
        run_script(**run_arguments(RUN, words))


_IN_A_NOTEBOOK = """Any other {name} comes from the notebook. Each task has a live pane. The run needs no cluster, and
    leaves a running one alone; if that is on other hosts, so is the run."""
tfrun = Magic(dataclasses.replace(RUN, doc=RUN.doc + _IN_A_NOTEBOOK), _run)
