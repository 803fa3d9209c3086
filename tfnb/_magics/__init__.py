"""The magics. Each declares its command, parses its line, calls the public API, and hands the result to a view."""
