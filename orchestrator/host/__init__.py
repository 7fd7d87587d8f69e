"""This machine: its programs, Python, folders, resources and helper processes."""
