"""The `cukiln` command. All printing lives here."""
