"""Transfer rates between two tasks, as plain data."""
