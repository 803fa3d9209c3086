"""The program as a format of nbconvert, and so of JupyterLab's export menu."""

from pathlib import Path
from typing import Any

from nbconvert.exporters import Exporter
from traitlets import default


class ProgramExporter(Exporter):
    """The exporter of a notebook's ``train.py``. ``tfnb export`` writes the rest of the job too."""

    export_from_notebook = "TensorFlow job"
    output_mimetype = "text/x-python"

    @default("file_extension")
    def _file_extension_default(self) -> str:
        return ".py"

    def from_notebook_node(self, nb: Any, resources: Any = None, **keywords: Any) -> tuple[str, Any]:  # type: ignore[override]
        # Jupyter's server imports every exporter to list them.
        from .notebook import Report
        from .translation import translate

        notebook, resources = super().from_notebook_node(nb, resources, **keywords)
        metadata, report = resources["metadata"], Report()
        name, folder = f"{metadata['name']}.ipynb", Path(metadata.get("path") or ".")
        text = translate(notebook, name, folder, None, report).text
        for note in report.notes:
            self.log.warning("%s", note)
        return text, resources
