"""Reads a working tree and its git history, and never writes to it."""
