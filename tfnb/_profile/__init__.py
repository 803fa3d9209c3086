"""A timeline of the notebook and the tasks, as plain data."""
