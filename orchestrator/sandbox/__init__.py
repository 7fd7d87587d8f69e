"""What a command sees, and its process tree."""
