"""Whether code uses Keras, and the parts of it that tfnb repairs."""

import ast
from collections.abc import Collection

from .syntax import Imports, calls_in

_LOOPS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")
_INSIDE_TENSORFLOW = tuple(f"tensorflow.{name}" for name in ("keras", "optimizers", "metrics", "losses"))


def imports_keras(trees: Collection[ast.AST]) -> bool:
    """Whether it imports Keras 3 by its own name, or a package such as keras_hub."""
    return any(name.startswith("keras") for name in Imports(trees).names.values())


def uses_keras(trees: Collection[ast.AST]) -> bool:
    imports = Imports(trees)
    names = {*imports.names.values(), *(imports.dotted(node) for tree in trees for node in ast.walk(tree))}
    return any("keras" in name or name.startswith(_INSIDE_TENSORFLOW) for name in names)


def calls_loops(trees: Collection[ast.AST]) -> bool:
    return any(next(calls_in(tree, *_LOOPS), None) for tree in trees)


def converts_variables(trees: Collection[ast.AST]) -> bool:
    """Whether it makes a number of an optimizer's variable, which stock Keras refuses under a strategy."""
    arguments = (argument for tree in trees for call in calls_in(tree, "float", "int") for argument in call.args)
    return any(isinstance(it, ast.Attribute) and it.attr in ("learning_rate", "iterations") for it in arguments)
