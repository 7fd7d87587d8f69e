"""One attempt of a step, on the coordinator or on a worker."""
