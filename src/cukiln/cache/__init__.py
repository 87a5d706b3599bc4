"""Stores bytes under content keys. Knows no compiler."""
