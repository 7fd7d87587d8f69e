"""Wheels, archives and ELF files, as sets of stored files. Nothing here runs a program."""
