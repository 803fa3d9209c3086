"""``requirements.txt``, and a wheel of tfnb for a program that imports it."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from .._util.versions import tensorflow_builds
from .._version import __version__
from .job import REQUIREMENTS
from .notebook import Report

_PACKAGE = Path(__file__).parents[1]
_TFNB_NEEDS = ("cloudpickle", "psutil", "wrapt")  # in a program; the rest is for notebooks
_ALWAYS = ("keras", "numpy")  # TensorFlow accepts many releases of these, and results depend on them
_WHEEL = f"tfnb-{__version__}-py3-none-any.whl"
_HEADER = "# The versions that were installed at the export. In this folder, run: pip install -r requirements.txt\n"


def files(imported: Collection[str], with_cuda: bool, report: Report) -> dict[str, bytes]:
    """`imported` are the dotted names of installed modules."""
    has_tfnb = any(name.partition(".")[0] == "tfnb" for name in imported)
    providers = metadata.packages_distributions()
    versions = dict(sorted(tensorflow_builds().items())[:1])
    for name in sorted({*imported, *_ALWAYS, *(_TFNB_NEEDS if has_tfnb else ())}):
        if (top := name.partition(".")[0]) not in ("tfnb", "tensorflow"):
            found = _providers(name, sorted(set(providers.get(top, ()))))
            versions |= {distribution: metadata.version(distribution) for distribution in found}
            if not found and name in imported:
                report.note(f"No installed package says that it provides {top}. Add it to {REQUIREMENTS} yourself.")
    extras = {"tensorflow": "[and-cuda]"} if with_cuda else {}
    lines = [f"{name}{extras.get(name, '')}=={versions[name]}\n" for name in sorted(versions, key=str.lower)]
    if not has_tfnb:
        return {REQUIREMENTS: "".join([_HEADER, *lines]).encode()}
    lines += ["# The tfnb that made the export, without the Jupyter that only a notebook needs.\n", f"./{_WHEEL}\n"]
    return {REQUIREMENTS: "".join([_HEADER, *lines]).encode(), _WHEEL: _wheel()}


def _providers(name: str, candidates: list[str]) -> list[str]:
    """Of several distributions that share a top-level package, as with ``google``, those that have the module."""
    if len(candidates) < 2:
        return candidates
    parts = name.split(".")
    modules = {it: [file.with_suffix("").parts for file in metadata.files(it) or ()] for it in candidates}
    for count in range(len(parts), 0, -1):
        if found := [it for it in candidates if any(list(path[:count]) == parts[:count] for path in modules[it])]:
            return found
    return candidates


def _wheel() -> bytes:
    """The running tfnb, whose own installation may have come from a checkout that the job's hosts lack."""
    info = f"tfnb-{__version__}.dist-info"
    sources = (path for path in sorted(_PACKAGE.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    contents = {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in sources}
    needs = "".join(f"Requires-Dist: {name}\n" for name in _TFNB_NEEDS)
    contents[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: tfnb\nVersion: {__version__}\n{needs}".encode()
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: tfnb\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in contents.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # with no date, so always the same
    return file.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
