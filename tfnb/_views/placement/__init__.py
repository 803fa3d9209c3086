"""The placement report as HTML. It needs no widget, so it also works from a task and in a saved notebook."""
