"""Processes: a `ProcessGroup` holds tasks' ports, logs and scratch folder, and a `Backend` starts them somewhere."""
