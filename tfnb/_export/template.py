"""The templates of the schedulers' files."""

import string
from importlib import resources


class _Template(string.Template):
    """A template whose fields are ``@{name}``, since the shell and Kubernetes have their own uses for ``$``."""

    delimiter = "@"


def fill(template: str, /, **fields: object) -> str:
    """The text of a file in the folder ``templates``, with its fields filled in. The caller quotes the values."""
    text = resources.files(__package__).joinpath("templates", template).read_text(encoding="utf-8")
    return _Template(text).safe_substitute(fields)  # `substitute` would refuse the shell's "$@"
