"""The Python environments that builds run in."""
