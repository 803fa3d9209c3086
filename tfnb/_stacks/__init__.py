"""Where tasks are: `collect` gets one process's stack, and `analyze` groups tasks and finds hangs."""
