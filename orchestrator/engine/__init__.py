"""Runs a graph of steps: which are dirty, which are cached, and why each one ran."""
