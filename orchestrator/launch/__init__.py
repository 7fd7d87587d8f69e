"""Starts a cluster: the embedded one, or a coordinator and workers on a network."""
