"""``%tfrun``."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

from .._errors import Error
from .._scripts.run import run_script
from .._spec.placeholders import BRACES, PLACEHOLDERS, Expression, Template, Values
from .._views.scripts import following_scripts
from . import line
from .base import Invocation, Magic
from .run_line import RUN, run_arguments

# What TensorFlow's flags and resolvers call them.
_OTHER_NAMES = {"task_index": "index", "task_id": "index", "job_name": "job", "task_type": "job"}


def _run(call: Invocation) -> None:
    words, expressions = _split(call.line, call.namespace)
    arguments = run_arguments(RUN, words)
    template = functools.partial(Template, expressions=expressions)
    arguments["script"] = template(arguments["script"])
    arguments["logs"] = arguments["logs"] and template(arguments["logs"])
    arguments["args"] = list(map(template, arguments["args"]))
    arguments["env"] = {name: template(value) for name, value in arguments["env"].items()}
    with following_scripts():
        run_script(**arguments)


def _split(text: str, namespace: Mapping[str, Any]) -> tuple[list[str], dict[str, Expression]]:
    """The words, in which the fields that use a placeholder are still to be filled in; and their expressions."""
    expressions: dict[str, Expression] = {}
    kept: dict[str, str] = {}

    def keep(braces: re.Match[str]) -> str:
        source = (braces["escaped"] or braces["inside"] or "").strip()
        if not any(_is_per_task(name, namespace) for name in line.names_in(source)):
            return braces[0]
        marker = "".join(braces[0].split())  # one word
        if source not in PLACEHOLDERS:
            while marker in expressions:
                marker = marker.replace("}", "_}", 1)
            is_alone = not (text[braces.start() - 1 : braces.start()] + text[braces.end() :][:1]).strip()
            expressions[marker] = (
                Expression(lambda _: braces[0][1:-1])
                if braces["escaped"]
                else Expression(functools.partial(_evaluate, source, namespace), is_alone)
            )
        kept[name := f"_kept_{len(kept)}"] = marker
        return f"{{{name}}}"

    protected = BRACES.sub(keep, text)
    return line.split(protected, {**namespace, **kept}), expressions


def _is_per_task(name: str, namespace: Mapping[str, Any]) -> bool:
    return name in PLACEHOLDERS or (name not in namespace and (name.endswith("_hosts") or name in _OTHER_NAMES))


def _evaluate(source: str, namespace: Mapping[str, Any], values: Values) -> str:
    names = {**values, **namespace} | {name: values[name] for name in PLACEHOLDERS if name in values}
    for name in line.names_in(source):
        if name in _OTHER_NAMES and name not in names:
            fix = f"For each task's own, write {{{_OTHER_NAMES[name]}}}."
            raise Error(f"The line uses {{{source}}}, but `{name}` is not defined in the notebook.", fix)
        if name in PLACEHOLDERS and name not in values:
            raise Error(f"{{{source}}} can't stand in a path.", "A path can have only {job} and {index}.")
    return line.evaluate(source, names)


_IN_A_NOTEBOOK = """Any other {name} comes from the notebook, and an expression may use both, as in {rates[index]}.
    Each task has a live pane. The run needs no cluster, and leaves a running one alone; if that is on other hosts,
    so is the run."""
tfrun = Magic(dataclasses.replace(RUN, doc=RUN.doc + _IN_A_NOTEBOOK), _run)
