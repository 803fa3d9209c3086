"""The classes with which an exported program begins. Their text is copied into it, so they import nothing of tfnb."""
