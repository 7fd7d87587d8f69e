"""One build from start to end: configure, build, package and verify."""
