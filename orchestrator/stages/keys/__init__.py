"""Whether a step must run, and why."""
