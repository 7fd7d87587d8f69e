"""From a step's command to its plan: what kind it is, where it can run, and what it depends on."""
