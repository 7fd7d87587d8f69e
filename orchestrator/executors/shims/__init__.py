"""Stand-ins that hand a command's calls of ninja to the coordinator."""
