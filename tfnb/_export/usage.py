"""Which global names a statement reads, binds and changes: when it runs, and later, through its functions."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .syntax import DEFINITIONS, FUNCTIONS, IMPORTS, imported_by, last_name, root_name

# The methods of Python's containers, arrays, data frames and variables that change their object.
_CHANGING_METHODS = {
    *("add", "append", "appendleft", "assign", "assign_add", "assign_sub", "clear", "discard", "extend", "fill"),
    *("fit", "fit_transform", "insert", "partial_fit", "partition", "pop", "popitem", "popleft", "put", "remove"),
    *("resize", "reverse", "setdefault", "sort", "update"),
}
_CHANGING_FUNCTIONS = ("shuffle", "next", "setattr", "copyto", "fill_diagonal", "heappush", "heappop", "heapify")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Usage:
    """A statement's use of global names."""

    reads: dict[str, ast.Name] = field(default_factory=dict)  # before it has bound them itself
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)  # in place
    sets: dict[str, ast.AST] = field(default_factory=dict)  # of those, the ones that it assigns an attribute or item of
    later_reads: dict[str, ast.Name] = field(default_factory=dict)
    later_changes: set[str] = field(default_factory=set)
    later_binds: set[str] = field(default_factory=set)  # under a global statement
    stored: dict[str, list[ast.expr]] = field(default_factory=dict)  # what its changes put into each name
    changes_arguments: bool = False  # whether one of its functions changes a parameter in place
    mentions: list[ast.Name] = field(default_factory=list)
    later_mentions: list[ast.Name] = field(default_factory=list)
    unrenamable: set[str] = field(default_factory=set)  # named by a def, a class, an import or the like


@dataclass
class _Scope:
    """A function, a class body or a comprehension."""

    names: set[str]
    is_function: bool = False
    is_class: bool = False
    parameters: frozenset[str] = frozenset()
    declared_global: frozenset[str] = frozenset()


def usage_of(tree: ast.Module) -> Usage:
    visitor = _Visitor()
    visitor.visit(tree)
    return visitor.usage


def _other_names_bound(node: ast.AST) -> Iterable[str]:
    """The names that the node binds with no Name node."""
    if isinstance(node, IMPORTS):
        return imported_by(node)
    if isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return [node.name] if node.name else []
    return [node.rest] if isinstance(node, ast.MatchMapping) and node.rest else []


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterable[ast.AST]:
    """Those nodes and all below, but for the insides of functions and classes, and comprehensions' targets."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, (*DEFINITIONS, ast.Lambda)):
            yield from _own_nodes(ast.iter_child_nodes(node))


def _names_bound(nodes: Iterable[ast.AST]) -> set[str]:
    nodes = list(_own_nodes(nodes))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    return stored.union(*map(_other_names_bound, nodes))


class _Visitor(ast.NodeVisitor):
    """Visits a statement in the order of its evaluation."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._scopes: list[_Scope] = []

    def _scope_of(self, name: str) -> _Scope | None:
        for scope in reversed(self._scopes):
            if name in scope.declared_global:
                break
            if name in scope.names and (not scope.is_class or scope is self._scopes[-1]):
                return scope
        return None

    @property
    def _is_later(self) -> bool:
        return any(scope.is_function for scope in self._scopes)

    def _bind(self, name: str) -> None:
        if not self._scope_of(name):
            (self.usage.later_binds if self._is_later else self.usage.binds).add(name)

    def _read(self, node: ast.Name) -> None:
        if self._is_later:
            self.usage.later_reads.setdefault(node.id, node)
        elif node.id not in self.usage.binds:
            self.usage.reads.setdefault(node.id, node)

    def _change(self, node: ast.AST, *stored: ast.expr) -> None:
        if not (name := root_name(node)):
            return
        if scope := self._scope_of(name):
            self.usage.changes_arguments |= name in scope.parameters
        else:
            (self.usage.later_changes if self._is_later else self.usage.changes).add(name)
            self.usage.stored.setdefault(name, []).extend(stored)

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _visit_in(self, scope: _Scope, nodes: Iterable[ast.AST | None]) -> None:
        self._scopes.append(scope)
        self._visit_all(nodes)
        self._scopes.pop()

    def visit(self, node: Any) -> None:
        if isinstance(node, FUNCTIONS):
            self._visit_function(node)
        elif isinstance(node, ast.ClassDef):
            self._visit_all([*node.decorator_list, *node.bases, *node.keywords])
            self._visit_in(_Scope(_names_bound(node.body), is_class=True), node.body)
        elif isinstance(node, _COMPREHENSIONS):
            self._visit_comprehension(node)
        for name in _other_names_bound(node):
            if not self._scope_of(name):
                self.usage.unrenamable.add(name)
                self._bind(name)
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef, *_COMPREHENSIONS)):
            super().visit(node)

    def _visit_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
        parameters = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
        self._visit_all([*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults])
        self._visit_all([*(parameter.annotation for parameter in parameters), getattr(node, "returns", None)])
        names = frozenset(parameter.arg for parameter in parameters)
        declared = frozenset(name for own in _own_nodes(body) if isinstance(own, ast.Global) for name in own.names)
        self.usage.unrenamable |= declared
        self._visit_in(_Scope({*names, *_names_bound(body)}, True, False, names - {"self"}, declared), body)

    def _visit_comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        first, *others = node.generators
        self.visit(first.iter)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        scope = _Scope(_names_bound(generator.target for generator in node.generators))
        self._visit_in(scope, [*first.ifs, *others, *results])

    def visit_Name(self, node: ast.Name) -> None:
        if self._scope_of(node.id):
            return
        (self.usage.later_mentions if self._is_later else self.usage.mentions).append(node)
        if not isinstance(node.ctx, ast.Store):
            self._read(node)
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)

    def visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            if isinstance(target, ast.Attribute | ast.Subscript):
                self._change(target, node.value)
        self._visit_all([node.value, *node.targets])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._visit_all([node.value, None if self._is_later else node.annotation, node.value and node.target])

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self._visit_all([node.value, node.target])

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name) and not self._scope_of(node.target.id):
            self._read(node.target)
        self._change(node.target)
        self._visit_all([node.value, node.target])

    def visit_For(self, node: ast.For) -> None:
        self._visit_all([node.iter, node.target, *node.body, *node.orelse])

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._change(node)
            if not self._scopes:
                self.usage.sets.setdefault(root_name(node), node)
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> None:
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if isinstance(node.func, ast.Attribute) and (node.func.attr in _CHANGING_METHODS or "inplace" in keywords):
            self._change(node.func.value, *node.args, *keywords.values())
        if last_name(node) in _CHANGING_FUNCTIONS and node.args:
            self._change(node.args[0])
        if "out" in keywords:
            self._change(keywords["out"])
        self.generic_visit(node)
