"""Clusters and tasks: their lives, and the code that is sent to them. Nothing here draws anything."""
