"""jsonschema imports this if it can, for a format that no notebook has."""

raise ModuleNotFoundError("tests/support/search_path.py hides rfc3987_syntax", name="rfc3987_syntax")
