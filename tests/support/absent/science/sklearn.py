"""Keras imports scikit-learn if it can, for its wrappers."""

raise ModuleNotFoundError("tests/support/search_path.py hides sklearn", name="sklearn")
