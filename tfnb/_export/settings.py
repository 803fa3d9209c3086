"""The settings of a whole process, which a program must make first: its environment, runtime and strategy.

A program joins its cluster before the notebook's first line, and that starts TensorFlow's runtime.
"""

import ast
import builtins
from collections.abc import Sequence

from .cluster import Start
from .notebook import Report, or_skip
from .reader import Reader
from .statements import Statement, literal, statements_in
from .syntax import DEFINITIONS, IMPORTS, Imports, assignment, calls_in, imported_by, last_name, text_of
from .usage import usage_of

STRATEGY = "MultiWorkerMirroredStrategy"

_BEFORE_THE_RUNTIME = (
    *("set_visible_devices", "set_memory_growth", "set_logical_device_configuration"),
    *("set_virtual_device_configuration", "set_inter_op_parallelism_threads", "set_intra_op_parallelism_threads"),
)
# These change results, and in a notebook they do not reach the tasks.
_OWN = (
    *("set_global_policy", "set_dtype_policy", "set_floatx", "set_epsilon", "set_image_data_format", "set_jit"),
    *("run_functions_eagerly", "enable_op_determinism", "disable_eager_execution", "disable_v2_behavior"),
    *("experimental_enable_numpy_behavior", "enable_tensor_float_32_execution"),
)
_INHERITED = ("sys.path", "os.chdir", "os.environ", "os.putenv", "site.addsitedir", "warnings.", "logging.basicConfig")
_CHANGING = ("insert", "append", "extend", "pop", "setdefault", "update", "putenv", "unsetenv")


def take_environment(reader: Reader, start: Start, report: Report) -> list[str]:
    """Takes out the variables that are set before the start, which tasks inherit. Returns them, with ``--env``'s."""
    lines, started_at = [], reader.cluster.started_at
    for statement in statements_in(reader.steps):
        for node in statement.nodes():
            name = _variable_set_by(node, reader.imports)
            if name == "TF_CONFIG" or (name == "CUDA_VISIBLE_DEVICES" and statement.on):
                report.refuse(statement.place_of(node), f"In a job, the scheduler sets {name}.", "Take the line out.")
        is_early = not statement.on and (not started_at or statement.place_of() < started_at)
        if is_early and len(statement.tree.body) == 1 and (line := _literal_setting(statement, reader.imports)):
            lines.append(line)
            statement.edit({statement.tree.body[0]: "pass"})
    variables = {**start.options.env, **({"TF_USE_LEGACY_KERAS": "1"} if start.options.legacy_keras else {})}
    return lines + [f"os.environ[{literal(name)}] = {literal(value)}" for name, value in variables.items()]


def _literal_setting(statement: Statement, imports: Imports) -> str | None:
    match statement.tree.body[0]:
        case ast.Assign([target], ast.Constant(str(value))) if name := _variable_set_by(target, imports):
            return f"os.environ[{literal(name)}] = {literal(value)}"
        case ast.Expr(ast.Call(function, [ast.Constant(str(name)), ast.Constant(str(value))])):
            if imports.dotted(function) == "os.environ.setdefault":
                return f"os.environ.setdefault({literal(name)}, {literal(value)})"
    return None


def _variable_set_by(node: ast.AST, imports: Imports) -> str | None:
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return text_of(node.slice) if imports.dotted(node.value) == "os.environ" else None
    if isinstance(node, ast.Call) and imports.dotted(node.func).startswith("os.") and last_name(node) in _CHANGING:
        return text_of(node.args[0]) if node.args else next((keyword.arg for keyword in node.keywords), None)
    return None


def is_inherited(statement: Statement, imports: Imports) -> bool:
    """Whether it sets the search path, the working directory or the like, which the code after it depends on."""
    items = (it for it in statement.nodes() if isinstance(it, ast.Subscript | ast.Attribute))
    changed = [it.value if isinstance(it, ast.Subscript) else it for it in items if not isinstance(it.ctx, ast.Load)]
    called = [call.func for call in calls_in(statement.tree) if last_name(call) not in ("get", "copy", "items")]
    is_setting = any(imports.dotted(node).startswith(_INHERITED) for node in [*changed, *called])
    return is_setting and not isinstance(statement.tree.body[0], DEFINITIONS)


def refuse_notebooks_own(statements: Sequence[Statement], report: Report) -> None:
    """Refuses a setting that the notebook makes for itself before a task cell, unless a task cell makes it too."""
    on_tasks = {last_name(call) for it in statements if it.on for call in calls_in(it.tree, *_OWN)}
    last = max((number for number, statement in enumerate(statements) if statement.on), default=0)
    for statement in statements[:last]:
        for call in calls_in(statement.tree, *_OWN):
            if not isinstance(statement.tree.body[0], DEFINITIONS) and last_name(call) not in on_tasks:
                report.refuse(
                    statement.place_of(call),
                    "This setting does not reach the tasks, but in a job they and the notebook are one process.",
                    or_skip("Move it to a %%tftask cell if it is meant for them"),
                )


def take_runtime_settings(statements: Sequence[Statement], report: Report, has_coordinator: bool) -> list[str]:
    """Takes out the statements that configure TensorFlow's devices and threads, and returns them."""
    lines: list[str] = []
    for number, statement in enumerate(statements):
        if not (call := next(calls_in(statement.tree, *_BEFORE_THE_RUNTIME), None)):
            continue
        needed = _standing_alone(statement.tree, statements[:number])
        if not has_coordinator and (not statement.on or statement.on.condition):
            cause = "This setting is not for all workers, but the job has only their processes."
            report.refuse(statement.place_of(call), cause, or_skip("Move it to a %%tftask cell for all workers"))
        elif not needed or isinstance(statement.tree.body[0], DEFINITIONS):
            cause = "A program must make this setting first, but here it depends on other code."
            report.refuse(
                statement.place_of(call), cause, "Make it at the top level of a cell, from `tf` and literals."
            )
        else:
            lines += [line for line in needed if line not in lines]
            statement.edit(dict.fromkeys(statement.tree.body, "pass"))
    return lines


def take_strategy(statements: Sequence[Statement], report: Report) -> list[str]:
    """Puts the program's one strategy in place of each that the notebook makes. Returns the lines that make it."""
    chosen: list[str] = []
    for number, statement in enumerate(statements):
        calls, usage = list(calls_in(statement.tree, STRATEGY)), statement.usage
        for call in calls:
            made = ast.Call(ast.parse(f"tf.distribute.{STRATEGY}", mode="eval").body, call.args, call.keywords)
            lines = _standing_alone(ast.Module([ast.Expr(made)], []), statements[:number])
            names = {node for it in [*call.args, *call.keywords] for node in ast.walk(it) if isinstance(node, ast.Name)}
            is_global = names <= {*usage.mentions, *usage.later_mentions} and not {it.id for it in names} & usage.binds
            if not lines or not is_global:
                cause = "A program must make this strategy first, but here its arguments depend on other code."
                report.refuse(statement.place_of(call), cause, "Write them out in the call, from `tf` and literals.")
                continue
            lines[-1] = f"task.strategy = {lines[-1]}"
            if (chosen := chosen or lines) != lines:
                cause = "A program has one such strategy, and an earlier one has other arguments."
                report.refuse(statement.place_of(call), cause, or_skip("Give both the same"))
        statement.edit(dict.fromkeys(calls, "task.strategy"))
    return chosen


def _standing_alone(tree: ast.Module, before: Sequence[Statement]) -> list[str] | None:
    """The code, after the earlier assignments that it uses. None if it uses more than those and TensorFlow."""
    lines: list[str] = []
    usages = [statement.usage for statement in before]
    for name in [name for name in usage_of(tree).reads if name != "tf" and name not in vars(builtins)]:
        number = max((number for number, usage in enumerate(usages) if name in usage.binds), default=None)
        if number is None or any(name in usage.changes for usage in usages[number:]):
            return None
        node, *others = before[number].tree.body
        is_tensorflow = isinstance(node, IMPORTS) and imported_by(node).get(name, "").startswith("tensorflow")
        earlier = _standing_alone(before[number].tree, before[:number])
        if others or earlier is None or not (is_tensorflow or assignment(node)[0]):
            return None
        lines += [line for line in earlier if line not in lines]
    return [*lines, ast.unparse(tree)]
