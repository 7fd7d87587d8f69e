"""Stand-ins that hand a command's calls of ninja and of compilers to the coordinator."""
