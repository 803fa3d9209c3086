"""Notebooks for the export, written as lists of cells."""

import json
import textwrap

from tfnb._export.notebook import SKIP_TAG


class Markdown(str):
    pass


class Tagged(str):
    tags = (SKIP_TAG,)


def cells_of(text):
    """Cells, with a line of dashes between them."""
    return [cell.strip("\n") for cell in textwrap.dedent(text).split("\n---\n")]


def notebook_of(cells):
    def cell(source):
        fields = {"source": source.splitlines(keepends=True), "metadata": {"tags": [*getattr(source, "tags", ())]}}
        if isinstance(source, Markdown):
            return {"cell_type": "markdown", **fields}
        return {"cell_type": "code", "outputs": [], "execution_count": None, **fields}

    return {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": list(map(cell, cells))}


def write_notebook(path, cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook_of(cells_of(cells) if isinstance(cells, str) else cells)))
    return path
