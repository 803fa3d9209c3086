"""``tfnb.export``: from a notebook to a program, and the files that hand it to Slurm or Kubernetes."""
