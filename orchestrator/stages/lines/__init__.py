"""Reads command lines: what a step runs, and on which files."""
