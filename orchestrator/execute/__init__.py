"""The sandbox, toolchains and one measured process tree."""
