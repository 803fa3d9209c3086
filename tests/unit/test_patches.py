"""The patch registry, and the manual's tables of patches."""

import ast
import gc
import inspect
import sys
import threading
import types
import weakref
from pathlib import Path

import pytest

import tfnb
from tfnb._patches import registry
from tfnb._patches.catalogue import PATCHES
from tfnb._patches.registry import Patch

PACKAGE = Path(tfnb.__file__).parent
PAGE = Path(__file__).parents[2] / "docs" / "patches.md"


def documented_rows():
    library = heading = None
    for line in PAGE.read_text().partition("## Adding a patch")[0].splitlines():
        if line.startswith("## "):
            library = line[3:]
        elif line.startswith("### "):
            heading = line[4:]
        elif line.startswith("| ") and not line.startswith("| Targets |"):
            targets, does, why, safe = line[2:-2].split(" | ")
            assert does
            yield library, heading, targets, why, safe


def row_of(patch):
    section, prefix = ("TensorFlow", "") if patch.library == "TensorFlow" else ("Other libraries", f"{patch.library}: ")
    targets = ", ".join(f"`{target}`" for target in patch.targets)
    safe = f"No. {patch.unsafe_to_undo}" if patch.unsafe_to_undo else "Yes"
    return section, patch.where, prefix + targets, patch.why, safe


def test_the_manuals_tables_are_the_catalogue():
    assert list(documented_rows()) == [row_of(patch) for patch in PATCHES]


def test_only_the_catalogue_defines_patches():
    def defines_one(path):
        names = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Name | ast.Attribute))
        return path.name != "registry.py" and any(ast.unparse(name).rpartition(".")[2] == "Patch" for name in names)

    assert [path.name for path in PACKAGE.rglob("*.py") if defines_one(path)] == ["catalogue.py"]


def direct_changes(source):
    """Assignments to attributes of a module-level name, and calls of setattr.

    This misses a change through a local alias. test_patches_on_tensorflow.py looks for those in TensorFlow itself.
    """
    tree = ast.parse(source)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {(alias.asname or alias.name).partition(".")[0] for node in imports for alias in node.names}
    names |= {ast.unparse(node.targets[0]) for node in tree.body if isinstance(node, ast.Assign)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("setattr", "delattr"):
            yield ast.unparse(node)
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            text = ast.unparse(node)
            if text.partition(".")[0] in names and "(" not in text:
                yield text


def test_no_module_assigns_to_tensorflow_outside_the_registry():
    found = {change for path in (PACKAGE / "_tf").glob("*.py") for change in direct_changes(path.read_text())}
    # A setting that TensorFlow's own disable_v2_behavior() changed, and thread-locals of tfnb's.
    assert found == {"context.default_execution_mode", "_thread.executor", "_thread.is_unwatched"}


@pytest.fixture
def Greeter():
    class Greeter:
        def greet(self, name="you"):
            """Says hello."""
            return name

    before = registry.installed()
    yield Greeter
    assert registry.installed() == before


def new_patch(*targets, **options):
    return Patch("In the kernel", targets or ("Greeter.greet",), "why", **options)


def tag(label):
    return lambda original, *args, **kwargs: f"{label}({original(*args, **kwargs)})"


def test_a_wrapped_method_keeps_its_signature_and_is_listed(Greeter):
    patch = new_patch()
    patch.wrap(Greeter, "greet", tag("a"))
    assert Greeter().greet(name="me") == "a(me)"
    assert str(inspect.signature(Greeter.greet)) == "(self, name='you')" and Greeter.greet.__doc__ == "Says hello."
    assert registry.installed()[-1] == (patch, "Greeter.greet")
    patch.undo()


@pytest.mark.parametrize("order", ["abc", "acb", "bac", "bca", "cab", "cba"])
@pytest.mark.parametrize("owner", ["class", "subclass", "instance"])
def test_patches_stack_and_are_undone_in_any_order(Greeter, owner, order):
    Child = type("Child", (Greeter,), {})
    greeter = Child()
    owner = {"class": Greeter, "subclass": Child, "instance": greeter}[owner]
    before = dict(vars(owner))
    patches = {label: new_patch("Greeter.greet", "Child.greet") for label in "abc"}
    for label, patch in patches.items():
        patch.wrap(owner, "greet", tag(label))
    for label in order:
        assert greeter.greet() == "(".join([*reversed(patches), "you"]) + ")" * len(patches)
        patches.pop(label).undo()
    assert vars(owner) == before


def test_a_patch_that_is_installed_twice_is_undone_at_once(Greeter):
    patch, original = new_patch(), Greeter.greet
    for label in "ab":
        patch.wrap(Greeter, "greet", tag(label))
    assert Greeter().greet() == "b(a(you))"
    patch.undo()
    assert Greeter.greet is original


def test_undoing_leaves_someone_elses_later_wrapper_in_place(Greeter):
    patch = new_patch()
    patch.wrap(Greeter, "greet", tag("ours"))
    ours = Greeter.greet
    Greeter.greet = lambda self: f"theirs({ours(self)})"
    patch.undo()
    assert Greeter().greet() == "theirs(you)"


def test_replacing_adds_no_frame_and_stacks_with_wrapping():
    module = types.ModuleType("package.module")
    module.caller = str
    replacing, wrapping = new_patch("module.caller"), new_patch("module.caller")
    replacing.replace(module, "caller", lambda: sys._getframe(1))
    assert module.caller() is sys._getframe()
    wrapping.wrap(module, "caller", tag("a"))
    replacing.undo()
    assert module.caller(1) == "a(1)"
    wrapping.undo()
    assert module.caller is str


def test_a_target_that_is_no_attribute_is_undone_by_its_own_call():
    patch, handlers = new_patch("handlers"), []
    patch.apply("handlers", lambda: handlers.append(print), handlers.pop)
    assert handlers == [print] and (patch, "handlers") in registry.installed()
    patch.undo()
    assert not handlers and (patch, "handlers") not in registry.installed()


def test_a_target_that_is_not_listed_is_refused(Greeter):
    patch, original, handlers = new_patch("Greeter.other"), Greeter.greet, []
    for install in (
        lambda: patch.wrap(Greeter, "greet", tag("a")),
        lambda: patch.scoped(Greeter, "greet", tag("a")).__enter__(),
        lambda: patch.replace(Greeter, "greet", None),
        lambda: patch.apply("Greeter.greet", lambda: handlers.append(print), handlers.pop),
    ):
        with pytest.raises(LookupError, match=r"does not list Greeter\.greet"):
            install()
    assert Greeter.greet is original and not handlers


def test_an_unsafe_undo_is_refused(Greeter):
    patch = new_patch(unsafe_to_undo="It would crash")
    layer = patch.wrap(Greeter, "greet", tag("a"))
    with pytest.raises(tfnb.Error, match=r"Greeter\.greet can't be undone\. It would crash"):
        patch.undo()
    assert Greeter().greet() == "a(you)"
    layer.remove()


def in_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(10)
    return results[0]


@pytest.mark.parametrize(("any_thread", "elsewhere"), [(False, "you"), (True, "a(you)")])
def test_a_scoped_patch_is_for_its_own_thread_unless_told(Greeter, any_thread, elsewhere):
    with new_patch().scoped(Greeter, "greet", tag("a"), any_thread=any_thread):
        assert (Greeter().greet(), in_a_thread(Greeter().greet)) == ("a(you)", elsewhere)


def test_a_block_that_raises_leaves_nothing_and_frees_its_hook_without_a_collection(Greeter):
    original, hook = Greeter.greet, tag("a")
    alive = weakref.ref(hook)
    gc.disable()
    try:
        with pytest.raises(ZeroDivisionError), new_patch().scoped(Greeter, "greet", hook):
            divmod(1, 0)
        del hook
        assert Greeter.greet is original and alive() is None
    finally:
        gc.enable()


def test_a_call_takes_no_lock(Greeter):
    with new_patch().scoped(Greeter, "greet", tag("a"), any_thread=True), registry._lock:
        assert in_a_thread(Greeter().greet) == "a(you)"


def test_the_blocks_of_many_threads_overlap(Greeter):
    patch, original, wrong = new_patch(), Greeter.greet, []

    def work(label):
        for _ in range(300):
            with patch.scoped(Greeter, "greet", tag(label)):
                if (answer := Greeter().greet()) != f"{label}(you)":
                    wrong.append(answer)

    threads = [threading.Thread(target=work, args=[label]) for label in "abcd"]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert not wrong and Greeter.greet is original
