"""What `%load_ext tfnb` adds to IPython: the magics, hooks around cells, completion and tidy tracebacks."""
