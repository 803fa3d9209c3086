"""The class at the top of a program: one of those in preambles/, with only the methods that the program uses."""

import ast
from collections.abc import Collection, Sequence
from pathlib import Path

from . import statements
from .syntax import IMPORTS, imported_by
from .usage import usage_of

_FOLDER = Path(__file__).with_name("preambles")
_USERS_METHODS = ("shard", "log")


def text_and_imports(style: str, instance: str, code: ast.Module, modules: Collection[ast.AST]) -> tuple[str, set[str]]:
    """`instance` is the name of the class's one object in the program's `code`."""
    source = (_FOLDER / f"{style}.py").read_text()
    body = statements.parse(source).body
    kind = next(node for node in body if isinstance(node, ast.ClassDef))
    methods = {node.name: node for node in kind.body if isinstance(node, ast.FunctionDef)}
    replaced = {
        it.attr for it in _attributes(code) if isinstance(it.ctx, ast.Store) and ast.unparse(it.value) == instance
    }
    used = ["__init__", *(_called_on(instance, code, modules) & methods.keys()) - replaced]
    for name in used:
        used += (_attributes_of("self", methods[name]) & methods.keys()) - {*used, *replaced}
    unused = [range(it.lineno - 1, (it.end_lineno or 0) + 1) for name, it in methods.items() if name not in used]
    lines = list(enumerate(source.split("\n"), 1))[kind.lineno - 1 :]
    text = "\n".join(line for number, line in lines if not any(number in span for span in unused)).rstrip()
    return _with_imports(text, [node for node in body if isinstance(node, IMPORTS)], code)


def _attributes(tree: ast.AST) -> list[ast.Attribute]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def _attributes_of(name: str, tree: ast.AST) -> set[str]:
    return {node.attr for node in _attributes(tree) if isinstance(node.value, ast.Name) and node.value.id == name}


def _called_on(instance: str, code: ast.Module, modules: Collection[ast.AST]) -> set[str]:
    """If the object is passed on or given another name, the methods that users know may be called under any name."""
    owners = {node.value for node in _attributes(code)}
    mentions = [node for node in ast.walk(code) if isinstance(node, ast.Name) and node.id == instance]
    called = _attributes_of(instance, code)
    if any(isinstance(node.ctx, ast.Load) and node not in owners for node in mentions):
        called |= {node.attr for tree in (code, *modules) for node in _attributes(tree)} & {*_USERS_METHODS}
    return called


def _with_imports(text: str, imports: Sequence[ast.Import | ast.ImportFrom], code: ast.Module) -> tuple[str, set[str]]:
    """An import that the methods need gets another name, if the notebook gives its own to something else."""
    tree, meanings = statements.parse(text), meanings_of_names(code)
    used, later = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}, usage_of(tree).later_mentions
    lines: set[str] = set()
    edits: dict[ast.AST, str] = {}
    for node in imports:
        aliases = []
        for alias, (name, meaning) in zip(node.names, imported_by(node).items(), strict=True):
            if meanings.get(name, {meaning}) != {meaning} and any(it.id == name for it in later):
                edits |= {it: f"_{name}" for it in ast.walk(tree) if isinstance(it, ast.Name) and it.id == name}
                aliases.append(ast.alias(alias.name, f"_{name}"))
            elif name in used:
                aliases.append(alias)
        if aliases:
            node.names = aliases
            lines.add(ast.unparse(node))
    return statements.edited(text, edits), lines


def meanings_of_names(code: ast.Module) -> dict[str, set[str]]:
    """For each global name, what the code imports under it, and an empty string if it binds it in another way."""
    meanings: dict[str, set[str]] = {}
    for node in code.body:
        usage = usage_of(ast.Module([node], []))
        imported = {k: v for each in ast.walk(node) if isinstance(each, IMPORTS) for k, v in imported_by(each).items()}
        stored = {it.id for it in usage.mentions if not isinstance(it.ctx, ast.Load)}
        for name in usage.binds | usage.later_binds:
            meanings.setdefault(name, set()).add("" if name in stored else imported.get(name, ""))
    return meanings
