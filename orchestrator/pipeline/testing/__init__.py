"""Runs a project's tests: CTest's, each as a step, or the config's own command."""
