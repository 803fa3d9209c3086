"""What a program imports: the user's own modules, which come along, and installed packages, which are listed."""

import ast
import contextlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import statements
from .calls import JUPYTER, PLAIN_API, is_from
from .notebook import Place, Report
from .statements import Statement
from .syntax import Imports, calls_in, last_name, text_of

_LARGEST_DATA = 10_000_000  # bytes of a file in a package
_SCOPES = (ast.Try, ast.If)


class Modules:
    """The modules that statements import, and those that these import in turn.

    `written` are the files of ``%%writefile``, which count for more than those in the notebook's `folder`.
    """

    def __init__(self, folder: Path, written: Mapping[str, str], report: Report) -> None:
        self.files = {name: text.encode() for name, text in written.items()}  # by their path in the export
        self.trees: list[ast.Module] = []
        self.installed: set[str] = set()  # dotted names
        self._folder, self._report = folder, report
        self._folders = [folder]
        self._seen: set[str] = set()

    def add(self, steps: Sequence[Statement], imports: Imports) -> None:
        for statement in steps:
            for call in calls_in(statement.tree, "insert", "append"):
                if imports.dotted(call.func).startswith("sys.path.") and call.args:
                    self._folders += [self._folder / text for text in _texts_in(call.args[-1])]
        for statement in steps:
            self._add_imports(statement.tree, statement.place, "")

    def _add_imports(self, tree: ast.Module, place: Place, package: str) -> None:
        optional = {inner for node in ast.walk(tree) if isinstance(node, _SCOPES) for inner in ast.walk(node)}
        for node in ast.walk(tree):
            for name in _imported(node, package):
                self._add(name, place + (node.lineno - 1), node in optional)  # type: ignore[attr-defined]

    def _add(self, name: str, place: Place, is_optional: bool) -> None:
        parts = name.split(".")
        if parts[0] in sys.stdlib_module_names or parts[0] == "__main__":
            return
        if not (roots := self._local_roots(parts[0])):
            if is_from(name, (*JUPYTER, "tqdm.notebook")):
                fix = "Use tqdm.auto." if parts[0] == "tqdm" else "Import it inside a try statement."
                if not is_optional:
                    self._report.refuse(place, "A program has no Jupyter.", fix)
            elif importlib.util.find_spec(parts[0]):
                self.installed.add(name)
            elif not is_optional:
                cause = f"No module {parts[0]!r} is installed here, or lies beside the notebook."
                self._report.refuse(place, cause, "Export with the notebook's Python, or put the module beside it.")
            return
        for count in range(1, len(parts) + 1):
            stem = "/".join(parts[:count])
            for path in (f"{stem}/__init__.py", f"{stem}.py"):
                self._add_source(path, roots)

    def _local_roots(self, top: str) -> list[Path]:
        """The folders that hold the module, unless it is an installed one."""
        if any(Path(name).parts[0] in (top, f"{top}.py") for name in self.files if name.endswith(".py")):
            return self._folders
        found = [folder for folder in self._folders if _origin(top, [str(folder)])]
        if top == "tfnb" or found:
            return [] if top == "tfnb" else found
        spec = importlib.util.find_spec(top)
        if spec and spec.origin and spec.has_location:
            path = Path(spec.origin)
            root = path.parents[1] if spec.submodule_search_locations else path.parent
            return [] if _is_installed(root) else [root]
        is_installed = spec and any(_is_installed(Path(it).parent) for it in spec.submodule_search_locations or ())
        return [] if is_installed else [folder for folder in self._folders if (folder / top).is_dir()]

    def _add_source(self, name: str, roots: Sequence[Path]) -> None:
        source = next((root / name for root in roots if (root / name).is_file()), None)
        if name in self._seen or not (source or name in self.files):
            return None
        self._seen.add(name)
        place = Place(name, 1)
        try:
            if name not in self.files and source:
                self.files[name] = source.read_bytes()
            place = Place(name, 1, self.files[name].decode(errors="replace").split("\n"))
            tree = statements.parse(self.files[name])
        except OSError as error:
            return self._report.refuse(place, f"It can't be read: {error.strerror}.", "Give yourself access to it.")
        except (SyntaxError, ValueError) as error:
            place += (getattr(error, "lineno", None) or 1) - 1
            return self._report.refuse(place, f"This is not Python: {getattr(error, 'msg', error)}.", "Mend it.")
        self.trees.append(tree)
        self._check(tree, place)
        self._add_imports(tree, place, ".".join(Path(name).parent.parts))
        if source and source.name == "__init__.py":
            self._add_rest_of_package(source.parent, Path(name).parent)
        return None

    def _add_rest_of_package(self, folder: Path, target: Path) -> None:
        """Adds its data, and the modules that it may import by a computed name."""
        for path in sorted(folder.rglob("*")):
            relative = path.relative_to(folder)
            if not path.is_file() or any(part.startswith(".") or part == "__pycache__" for part in relative.parts):
                continue
            if path.stat().st_size > _LARGEST_DATA:
                self._report.note(f"{target / relative} is too large to be copied with its package. Copy it yourself.")
            elif (name := (target / relative).as_posix()) not in self.files:
                with contextlib.suppress(OSError):
                    self.files[name] = path.read_bytes()

    def _check(self, tree: ast.Module, place: Place) -> None:
        """A module is copied as it is, so it must need no translation."""
        imports = Imports([tree])
        for node in ast.walk(tree):
            name = imports.dotted(node).split(".")
            if name[0] == "tfnb" and len(name) > 1 and name[1] not in PLAIN_API:
                cause, fix = (
                    f"tfnb.{name[1]} has no meaning in a job.",
                    "Call it in the notebook, and pass the result in.",
                )
            elif isinstance(node, ast.Call) and last_name(node) == "MultiWorkerMirroredStrategy":
                if node in _under_main(tree):
                    continue
                cause = "A program must make this strategy first, and a module is copied as it is."
                fix = "Make it in a task cell, and pass it in."
            else:
                continue
            self._report.refuse(place + (node.lineno - 1), cause, fix)  # type: ignore[attr-defined]

    def note_data(self, steps: Sequence[Statement]) -> None:
        """Names the files beside the notebook that its code mentions, and that stay behind."""
        texts = {text for statement in steps for text in _texts_in(statement.tree) if 0 < len(text) < 200}
        found = set()
        for text in texts - self.files.keys():
            with contextlib.suppress(OSError, ValueError):
                path = self._folder / text
                is_source = any(path.resolve() == folder.resolve() for folder in self._folders)
                if not Path(text).is_absolute() and text.strip("./") and path.exists() and not is_source:
                    found.add(text)
        if found:
            self._report.note(
                f"The notebook names {', '.join(map(repr, sorted(found)))}, which the export does not copy. A job "
                "looks for a relative path in its working directory, so put there what it must read."
            )


def _imported(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Call) and last_name(node) == "import_module" and node.args:
        yield from (name for name in [text_of(node.args[0])] if name and name.split(".")[0].isidentifier())
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with contextlib.suppress(ImportError):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def _texts_in(tree: ast.AST) -> list[str]:
    return [text for node in ast.walk(tree) if (text := text_of(node)) is not None]


def _under_main(tree: ast.Module) -> set[ast.AST]:
    guards = (node for node in tree.body if isinstance(node, ast.If) and "__main__" in _texts_in(node.test))
    return {inner for guard in guards for inner in ast.walk(guard)}


def _origin(top: str, folders: list[str]) -> str | None:
    spec = importlib.machinery.PathFinder.find_spec(top, folders)
    return spec.origin if spec else None


def _is_installed(root: Path) -> bool:
    """Whether the folder is one that pip installs into."""
    return root.name in ("site-packages", "dist-packages") or any(root.glob("*.dist-info"))
