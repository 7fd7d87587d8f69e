"""What Orch knows of compilers: their programs, their depfiles, and the text that they read."""
