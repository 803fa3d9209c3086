"""The magics. Each parses its line, calls the Python API, and shows the result."""
