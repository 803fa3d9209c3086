"""The program of a notebook with task cells, which every worker runs.

What the notebook's own cells push is computed on every worker too. The rest of them runs on the chief.
"""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence

from .._spec.options import ClusterOptions
from . import keras_use, randomness, renaming, settings, shards
from .cluster import Start
from .copies import Copies
from .namespaces import Namespaces
from .notebook import Report
from .program import Block, Program, block_of
from .reader import Reader
from .statements import Copy, Statement, Step, is_empty, statements_in
from .syntax import DEFINITIONS, IMPORTS, Imports, calls_in
from .values import is_constant, is_inert

_SUMMARY = (
    "Every worker runs the task cells, and the code that makes what was pushed to them. The chief alone runs the rest."
)
_SHARDER = "task.shard = tfnb.sharder(task.strategy)  # it also keeps the strategy from sharding a shard"
_GATHER = "task.gather = lambda value: tfnb.gather(task.strategy, value)  # it also takes models and functions"
_LAST_BARRIER = "task.barrier()  # TensorFlow takes a worker that leaves early for one that has crashed\n"


def program_of(reader: Reader, start: Start, modules: Collection[ast.AST], report: Report) -> Program:
    program = Program("all_reduce", _SUMMARY, settings.take_environment(reader, start, report))
    statements = statements_in(reader.steps)
    first = [*_options(start.options), *settings.take_runtime_settings(statements, report, has_coordinator=False)]
    strategy = settings.take_strategy(statements, report)
    settings.refuse_notebooks_own(statements, report)
    program.beginning = [
        f"task = Task({reader.cluster.needs_argument()})",
        *first,
        "# TensorFlow takes one such strategy in a process, and only before the first op.",
        *(strategy or [f"task.strategy = tf.distribute.{settings.STRATEGY}()"]),
    ]

    names = Namespaces(start.shape.trainers, ["tf", "task"], reader.lost, reader.imports, report)
    names.follow(reader.steps)
    everywhere = _needed_everywhere(reader.steps, names, reader.imports)
    swaps = randomness.swaps(reader.steps, names, reader.imports, report)
    renamed = renaming.rename(names, reader.steps, report)

    trees = [*(statement.tree for statement in statements), *modules]
    on_tasks = [*(it.tree for it in statements if it.on or it in names.run_on_tasks), *modules]
    # A model may also come from an installed package, with no word of Keras in the notebook.
    calls_loops = keras_use.calls_loops(on_tasks) and (bool(strategy) or keras_use.uses_keras(trees))
    is_keras_3 = not start.options.legacy_keras or keras_use.imports_keras(trees)
    program.patches_keras = is_keras_3 and (calls_loops or keras_use.converts_variables(on_tasks))
    if any(map(shards.takes_shards, trees)):
        in_modules = any(next(calls_in(module, shards.DISTRIBUTE), None) for module in modules)
        if calls_loops or in_modules or not shards.mark_shards(statements):
            program.beginning.append(_SHARDER)
    combines = any(isinstance(it, ast.Attribute) and it.attr == "ON_READ" for tree in trees for it in ast.walk(tree))
    copies = Copies(names, renamed, everywhere, keras_use.uses_keras(trees) or calls_loops or combines)
    program.body = [*_blocks(reader.steps, everywhere, copies, swaps, reader.imports), Block(_LAST_BARRIER)]
    if copies.sends_more_than_data or (copies.sends and program.patches_keras):
        program.beginning.append(_GATHER)
    return program


def _options(options: ClusterOptions) -> Iterator[str]:
    if options.threads:
        yield f"tf.config.threading.set_intra_op_parallelism_threads({options.threads})"
    if options.cpus > 1:
        logical = f"[tf.config.LogicalDeviceConfiguration()] * {options.cpus}"
        yield f'tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], {logical})'


def _needed_everywhere(steps: Sequence[Step], names: Namespaces, imports: Imports) -> set[Step]:
    """The steps that all workers run: task cells, pushes, and what comes before those that they may depend on."""
    needed: set[Step] = set()
    for step in reversed(steps):
        if isinstance(step, Statement):
            is_import = all(isinstance(node, IMPORTS) for node in step.tree.body)
            sets_up = is_import or settings.is_inherited(step, imports) or randomness.is_seed(step, imports)
            needed |= {step} if step.on or (needed and sets_up) else set()
        if step in needed or (isinstance(step, Copy) and step.direction == "push"):
            needed |= {step, *names.sources[step]}
    # Imports, definitions and constants read better with no condition, unless they would split one.
    guarded_cells = set()
    for step in steps:
        if _only_defines(step) and names.sources[step] <= needed and step.place.source not in guarded_cells:
            needed.add(step)
        elif step not in needed:
            guarded_cells.add(step.place.source)
    return needed


def _only_defines(step: Step) -> bool:
    if not isinstance(step, Statement):
        return not isinstance(step, Copy)
    return all(isinstance(node, (*IMPORTS, *DEFINITIONS, ast.Pass)) or is_constant(node) for node in step.tree.body)


def _blocks(
    steps: Sequence[Step], everywhere: set[Step], copies: Copies, swaps: Mapping[Step, str], imports: Imports
) -> list[Block]:
    """The body, with a barrier wherever the notebook waited for code whose files another process may use."""
    blocks: list[Block] = []
    unfinished: object = None  # who has run what since the workers last waited for each other
    cell: object = None  # and where that ended
    for step in steps:
        if isinstance(step, Copy):
            for line in copies.lines(step):
                blocks.append(line.block)
                unfinished = None if line.is_collective else unfinished
            continue
        headers: tuple[str, ...] = ()
        if isinstance(step, Statement) and not is_empty(step):
            headers = step.on.headers if step.on else () if step in everywhere else ("if task.is_chief:",)
            if not is_inert(step, imports):
                part = headers if headers or not step.on else step.place.source
                if unfinished not in (None, part):
                    end = max(number for number, block in enumerate(blocks, 1) if block.cell == cell)
                    blocks.insert(end, Block("task.barrier()\n", (), cell))
                unfinished, cell = part, step.place.source
        blocks += [Block(swaps[step], (), step.place.source)] if step in swaps else []
        blocks += filter(None, [block_of(step, *headers)])
    return blocks
