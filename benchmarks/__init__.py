"""Measurements against peers, and the long checks."""
