"""The cluster: its public objects, its supervisor, and the code that is sent to its tasks. Nothing here draws."""
