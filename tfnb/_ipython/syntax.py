"""IPython's syntax as Python, line for line."""

from collections.abc import Sequence

from IPython.core.inputtransformer2 import TransformerManager


def as_python(lines: Sequence[str]) -> list[str]:
    """The lines of a cell's body, with calls of ``get_ipython()`` for its line magics and shell commands.

    Each line keeps its number, which IPython's own translation does not see to.
    """
    manager = TransformerManager()
    blank = next((number for number, line in enumerate(lines) if line.strip()), len(lines))
    before = [f"{line}\n" for line in lines[blank:]]
    for clean in manager.cleanup_transforms:
        before = clean(before)
    after, originals = [""] * blank, iter(before)
    for line in manager.do_token_transforms(before) if before else ():
        after.append(line.removesuffix("\n"))
        original = next(originals, line)
        while original != line and original.endswith("\\\n"):  # a magic's continued lines have become one
            after.append("")
            original = next(originals, line)
    return after
