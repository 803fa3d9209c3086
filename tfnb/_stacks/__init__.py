"""Where a process is: `collect` reads it there, `channel` carries it, and `analyze` groups tasks and finds hangs."""
