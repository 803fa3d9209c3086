"""The ``tfnb`` command."""
