"""Builds that a command starts by calling ninja."""
