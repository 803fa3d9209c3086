"""Which magics a program can do without, what to use for those that it can't have, and ``%%writefile``."""

import ast
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from .._errors import Error
from .notebook import or_skip
from .syntax import last_name, text_of

LOOKING_CELLS = ("tfplacement", "tfprofile", "time", "capture", "prun")
TEXT_CELLS = ("markdown", "html", "latex", "svg")

_LOOKING_LINES = (
    *("tfbench", "tfforecast", "tfnet", "tfvars", "aimport", "autoreload", "config", "matplotlib", "pdb", "pinfo"),
    *("pinfo2", "precision", "pwd", "ls", "tensorboard", "who", "who_ls", "whos", "xmode"),
)
_INSTALLING_LINES = ("pip", "conda", "mamba", "uv")
_LOOKING_COMMANDS = ("status", "logs", "config", "stack", "last")
_EXTENSIONS = ("tfnb", "autoreload", "tensorboard")
_OTHER_WAYS = {
    "cd": "Put the folder before each path",
    "run": "Import the file as a module",
    "timeit": "To run it once, use %time",
    "tfdebug": "",
    "tfrun": "Give that script to the scheduler as it is",
}
_NEEDLESS_COMMAND = re.compile(
    r"\s*(?:(?:python3?|\{sys\.executable\}) -m |uv )?"
    r"(?:(?:pip3?|conda|mamba) install|tfnb export|nvidia-smi)\b(?:[^;&|>'\"]|'[^']*'|\"[^\"]*\")*"
)
_KEPT_RESULT = re.compile(r"(?:^|\s)(?:-o\s*|--output[\s=]+)(\w+)")


def is_magic(node: ast.AST) -> bool:
    """Whether the node is what IPython makes of a line magic or a shell command."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute) or node.keywords:
        return False
    count = {"run_line_magic": 2, "system": 1, "getoutput": 1}.get(node.func.attr)
    has_text = len(node.args) == count and None not in map(text_of, node.args)
    return has_text and isinstance(node.func.value, ast.Call) and last_name(node.func.value) == "get_ipython"


def first_word(line: str) -> str:
    """That of a magic's line; ``status`` if it has none, as for ``%tfcluster``."""
    return next(iter(line.partition("#")[0].split()), "status")


def is_needless(name: str, line: str) -> bool:
    """Whether the line magic only looks, installs a package, or loads an extension that does no more."""
    if name in ("load_ext", "reload_ext"):
        return first_word(line) in _EXTENSIONS
    return first_word(line) in _LOOKING_COMMANDS if name == "tfcluster" else name in _LOOKING_LINES + _INSTALLING_LINES


def is_needless_command(command: str) -> bool:
    return bool(_NEEDLESS_COMMAND.fullmatch(command))


def names_kept_by(magic: str, line: str) -> list[str]:
    """The names under which a magic that only looks keeps its result."""
    return re.findall(r"(?<!\S)(\w+)", line) if magic == "%%capture" else _KEPT_RESULT.findall(line)


def no_meaning(magic: str) -> Error:
    return Error(
        f"{magic} has no meaning in a program.", or_skip(_OTHER_WAYS.get(magic.lstrip("%"), "Write it in Python"))
    )


def write_file(files: dict[str, str], line: str, lines: Sequence[str]) -> None:
    """Does what ``%%writefile`` does, to `files`."""
    name, appends = re.subn(r"^(?:-a|--append)\s+", "", line.strip())
    path = PurePosixPath(name.strip("\"'"))
    if not path.name or path.is_absolute() or ".." in path.parts or re.search(r"^[~-]|[${\0]", str(path)):
        raise Error("The export writes only a file with a plain path inside its folder.", or_skip("Give such a path"))
    if appends and str(path) not in files:
        raise Error("No earlier cell writes the file that this adds to.", or_skip("Write it in one cell"))
    text = "\n".join(lines).removesuffix("\n") + "\n"
    if not appends and files.get(str(path), text) != text:
        raise Error("An earlier cell gives this file another text, and the job has one.", or_skip("Keep one of them"))
    files[str(path)] = files[str(path)] + text if appends else text
