"""A source and build tree on the coordinator, and the record of who wrote what in it."""
