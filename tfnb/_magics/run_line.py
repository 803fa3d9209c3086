"""The command ``%tfrun``, which ``tfnb run`` shares. Nothing here imports IPython."""

import re
from collections.abc import Sequence
from typing import Any

from .._errors import Error
from .._spec.command import Command, Option, assignment, seconds, whole_number
from .._spec.options import DEFAULT_GRACE

RUN = Command(
    "%tfrun",
    "SHAPE [OPTIONS] SCRIPT [ARGS]",
    """Run an unchanged distributed TensorFlow program: a fresh process for each task, each with a TF_CONFIG.

    SHAPE is the numbers of workers and parameter servers, or job=count for any jobs. Options go before the script.
    {job}, {index}, {hosts}, {ps_hosts} and {worker_hosts} are filled in for each task, in ARGS and in --env; the
    first two also in SCRIPT and --logs. The run ends with its chief or master, or else with its last worker.

        %tfrun 2 1 train.py --steps 100
        %tfrun master=1 worker=2 ps=1 --tf1 old.py --job_name={job} --task_index={index}

    """,
    [
        Option("--tf1", "`import tensorflow` gives TensorFlow 1's API"),
        Option("--legacy-keras", "tf.keras is Keras 2, from the package tf-keras"),
        Option("--env K=V", "an environment variable for the tasks; may be repeated", type=assignment, action="append"),
        Option("--gpus N", "GPUs for each worker, given in turn; a ps sees none", type=whole_number),
        Option("--timeout S", "stop everything after S seconds", type=seconds),
        Option("--grace S", "how long workers may outlast the chief", type=seconds, default=DEFAULT_GRACE),
        Option("--logs DIR", "keep each task's whole output there"),
        Option("--network RATE[,DELAY]", "each task's link, as in: 1Gbit,0.5ms"),
        Option("--direct", "no switch: a little faster, and open to the host's other users"),
    ],
)
# Wider than a valid shape, so that a mistake in one is not taken for the script's name.
_PART_OF_SHAPE = re.compile(r"[-+]?[0-9][0-9.,]*|[^\s/.]*=[^/]*(?<!\.py)")


def run_arguments(command: Command, words: Sequence[str]) -> dict[str, Any]:
    """The arguments of ``run_script``. What follows the script's name is its own, even if tfnb has such an option."""
    ours, theirs = _split(command, words)
    options = vars(command.parse(ours))
    example = f"As in: {command.name} 2 1 train.py, for two workers and a parameter server"
    if not theirs:
        raise Error("The script is missing.", example)
    if not options.pop("words"):
        raise Error(f"The cluster's shape is missing before {theirs[0]}.", example)
    if re.fullmatch(r"python[0-9.]*", theirs[0]):
        raise Error(f"{command.name} starts Python by itself.", f"Leave out the word {theirs[0]}.")
    shape = options.pop("text")
    return options | {"shape": shape, "script": theirs[0], "args": theirs[1:], "env": dict(options["env"] or ())}


def _split(command: Command, words: Sequence[str]) -> tuple[list[str], list[str]]:
    take_a_value = [option.flag for option in command.options if option.value]
    at = 0
    while at < len(words) and words[at] != "--":
        if not words[at].startswith("-") and not _PART_OF_SHAPE.fullmatch(words[at]):
            return list(words[:at]), list(words[at:])
        at += 2 if words[at] in take_a_value else 1
    return list(words[:at]), list(words[at + 1 :])
