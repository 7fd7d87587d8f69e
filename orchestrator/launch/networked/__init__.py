"""The coordinator and the workers of a cluster that spans machines."""
