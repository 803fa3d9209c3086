"""Tab on a magic's line, and inside ``%%tftask``. Subcommands and options come from each magic's help."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher

from .._cluster import api
from .._cluster.members import TaskState
from .._errors import Error
from .._magics import line as lines
from .._spec.names import device_of, split_name

_TIMEOUT = 0.25
_MAGIC_LINE = re.compile(r"\s*(?:\w+\s*=\s*)?(%%?)(tf\w+)\s(.*)")
_OPTION = re.compile(r"(?<![\w-])(--[a-z][a-z0-9-]*|-[a-z])(?![\w=])(?: ([A-Z][A-Z=,]*)\b)?")
_DOTTED_NAME = re.compile(r"(?<![\w.\])'\"])(?:[^\W\d]\w*\.)*(?:[^\W\d]\w*)?$")

Offers = dict[str, str]  # a completion, and the kind that the editor shows beside it


def install(shell: Any) -> Callable[[], None]:
    @context_matcher(identifier="tfnb", priority=100)
    def match(context: Any) -> dict[str, Any]:
        fragment, offers = _complete(shell, context.full_text, context.text_until_cursor, context.cursor_line)
        found = [SimpleCompletion(text, type=kind) for text, kind in offers.items() if text.startswith(fragment)]
        return {"completions": found, "matched_fragment": fragment, "suppress": True, "ordered": True}

    shell.Completer.custom_matchers.append(match)
    return lambda: shell.Completer.custom_matchers.remove(match)


def _complete(shell: Any, cell: str, before_cursor: str, line_number: int) -> tuple[str, Offers]:
    if (found := _MAGIC_LINE.fullmatch(before_cursor)) and not re.search(r"\{[^}]*$|\s#", found[3]):
        magic = shell.find_magic(found[2], "cell" if found[1] == "%%" else "line")
        *words, fragment = re.split(r"\s+", found[3].lstrip())
        return fragment, _on_line(shell, found[2], magic.__doc__ or "", words, fragment) if magic else {}
    first_line, _, body = cell.lstrip().partition("\n")
    name = _DOTTED_NAME.search(before_cursor)
    if line_number and first_line.split()[:1] == ["%%tftask"] and name and name[0]:
        return _in_task_cell(first_line, body, name[0], shell.user_ns)
    return "", {}


def _on_line(shell: Any, magic: str, manual: str, words: list[str], fragment: str) -> Offers:
    if magic == "tfcluster":
        # A subcommand's entry is its own lines, and the indented options below them.
        entries = re.findall(r"^ *%tfcluster \[?([a-z]+)(.*(?:\n +--.*)*)", manual, re.MULTILINE)
        if not words:
            return {command: "keyword" for command, _ in entries}
        manual = "\n".join(text for command, text in entries if command == words[0])
    options: dict[str, str] = {}
    for option, value in _OPTION.findall(manual):
        options[option] = options.get(option) or value
    flags = dict.fromkeys(options, "param")
    last_option = next((word for word in reversed(words) if word.startswith("-")), "")
    if fragment.startswith("-"):
        return flags
    if options.get(last_option) == "TASKS":
        return _tasks(fragment)
    if words and options.get(words[-1]):
        return {}
    if magic == "tfdevice":
        return _devices(fragment)
    if magic in ("tfpush", "tfvars"):
        return {name: "instance" for name in shell.user_ns if name not in shell.user_ns_hidden and name[:1] != "_"}
    if magic == "tfpull":
        return dict.fromkeys(_names_on(None, fragment), "instance")
    if magic in ("tftask", "tfdebug") or (magic == "tfcluster" and "TASK" in manual):
        return _tasks(fragment)
    return {}


def _tasks(fragment: str) -> Offers:
    cluster = api.running_cluster()
    names = [task.name for task in cluster.tasks] if cluster else []
    if fragment.startswith("/"):
        return {"/job:{}/task:{}".format(*split_name(name)): "task" for name in names}
    jobs = [split_name(name)[0] for name in names]
    return {**dict.fromkeys(jobs, "job"), **dict.fromkeys(names, "task"), **({"all": "keyword"} if names else {})}


def _devices(fragment: str) -> Offers:
    offers = {text: kind for text, kind in _tasks(fragment).items() if text != "all"}
    if fragment.startswith("/") and (cluster := api.running_cluster()):
        for slot in cluster._select("all"):
            full = device_of(slot.name)
            task = full if "/replica" in fragment else full.replace("/replica:0", "")
            offers |= {f"{task}/device:{device}": "device" for device in slot.devices}
    return offers


def _in_task_cell(first_line: str, body: str, name: str, namespace: dict[str, Any]) -> tuple[str, Offers]:
    owner, dot, fragment = name.rpartition(".")
    with contextlib.suppress(Error):
        words = lines.split(re.sub(r"\s--timeout[ =]\S+", "", first_line), {} if "(" in first_line else namespace)
        if names := _names_on([word for word in words[1:] if not word.startswith("-")] or None, fragment, owner):
            in_cell = [] if dot else re.findall(r"\b[^\W\d]\w+", body)
            return fragment, dict.fromkeys([*names, *(word for word in in_cell if word != fragment)], "instance")
    return "", {}  # IPython's own completions are the next best


def _names_on(tasks: Iterable[str] | None, start: str, owner: str = "") -> list[str]:
    """From the first of the tasks that is idle. A busy one would answer too, but its names are in flux."""
    with contextlib.suppress(Error, futures.TimeoutError):
        cluster = api.current()
        for slot in cluster._select_workers(tasks):
            if slot.state is TaskState.IDLE:
                engines = cluster._plan.engines
                return engines.command(slot.instance.engine, "names", owner=owner, start=start).result(_TIMEOUT)
    return []
