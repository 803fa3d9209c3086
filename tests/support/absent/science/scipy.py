"""Keras imports SciPy if it can, for audio files."""

raise ModuleNotFoundError("tests/support/search_path.py hides scipy", name="scipy")
