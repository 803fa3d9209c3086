"""Copies a script, and the modules beside it that it imports, to a host that may not have them."""

import ast
import base64
import contextlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path


def pack(script: Path) -> dict[str, str]:
    """The files' contents, by path from the script's folder. Nothing else there is taken: it may be a home folder."""
    folder, files = script.parent, [script]
    for file in files:
        for name in _imported_names(file):
            package = (folder / name).rglob("*.py") if (folder / name).is_dir() else ()
            found = [*folder.glob(f"{name}.py"), *package]
            files += [other for other in found if other not in files and other.is_file()]
    return {str(file.relative_to(folder)): base64.b64encode(file.read_bytes()).decode() for file in files}


def _imported_names(file: Path) -> Iterator[str]:
    # The tasks will complain of a broken file, as Python does.
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def unpack(files: Mapping[str, str], origin: Path, spare: Path) -> Path:
    """The folder that has the files: `origin`, where this host has the very same, or else `spare`."""
    contents = {name: base64.b64decode(text) for name, text in files.items()}
    with contextlib.suppress(OSError):
        if all((origin / name).read_bytes() == data for name, data in contents.items()):
            return origin
    for name, data in contents.items():
        (spare / name).parent.mkdir(parents=True, exist_ok=True)
        (spare / name).write_bytes(data)
    return spare
