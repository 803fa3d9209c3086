"""Unchanged programs and bare servers: processes beside the cluster, which the notebook does not attach to."""
