"""Writes an export's files into a folder, and leaves the user's edits alone.

A file in the folder, `RECORD`, has the SHA-256 of each file as it was exported, in the format of ``sha256sum``.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from .._errors import Error

RECORD = ".tfnb-export"
WRITTEN, UNCHANGED, KEPT, REMOVED = "written", "unchanged", "kept", "removed"

_LINE = re.compile(r"^([0-9a-f]{64})  (.+)$", re.MULTILINE)


def write(files: Mapping[str, bytes], folder: Path) -> dict[str, str]:
    """Returns what became of each file. If an edit is in the way, nothing is written."""
    try:
        before = _read_record(folder)
        after = {name: _digest(data) for name, data in files.items()}
        found = {name: _digest_of(folder / name) for name in before | after}
        outcomes = {name: _outcome(found[name], before.get(name), digest) for name, digest in after.items()}
        if in_the_way := [name for name, outcome in outcomes.items() if not outcome]:
            raise Error(
                f"The export would overwrite what it did not write in {folder}: {', '.join(in_the_way)}. "
                "Nothing was written.",
                "Export to another folder, and compare the two. Or move those files away, and export again.",
            )
        outcomes |= {name: REMOVED for name in before.keys() - after.keys() if found[name] == before[name]}
        # A file that was there before any export is the user's own, such as a module in the notebook's folder.
        record = (f"{digest}  {name}\n" for name, digest in after.items() if name in before or found[name] is None)
        new = {name: data for name, data in files.items() if outcomes[name] == WRITTEN}
        _replace_all(new | {RECORD: "".join(record).encode(errors="surrogateescape")}, folder)
        for name, outcome in outcomes.items():
            if outcome == REMOVED:
                (folder / name).unlink()
    except OSError as error:
        raise Error(f"The export can't be written to {folder}: {error.strerror}.", "Name another folder.") from None
    return outcomes


def _outcome(found: str | None, exported: str | None, new: str) -> str:
    if found == new:
        return UNCHANGED
    if found in (None, exported):
        return WRITTEN
    return KEPT if new == exported else ""


def _replace_all(files: Mapping[str, bytes], folder: Path) -> None:
    """Writes all files aside first, so that a full disk leaves the folder as it was."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{RECORD}-", dir=folder) as aside:
        moves = {Path(aside, str(number)): folder / name for number, name in enumerate(files)}
        for (source, target), data in zip(moves.items(), files.values(), strict=True):
            source.write_bytes(data)
            target.parent.mkdir(parents=True, exist_ok=True)
        for source, target in moves.items():
            source.replace(target)


def _read_record(folder: Path) -> dict[str, str]:
    if not (folder / RECORD).is_file():
        return {}
    pairs = _LINE.findall((folder / RECORD).read_text(errors="surrogateescape"))
    return {name: digest for digest, name in pairs if name[0] != "/" and ".." not in PurePosixPath(name).parts}


def _digest_of(path: Path) -> str | None:
    """None if nothing is there; empty for what is not a file."""
    if not os.path.lexists(path):
        return None
    return _digest(path.read_bytes()) if path.is_file() else ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
