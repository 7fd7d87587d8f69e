"""What it means to configure, compile, generate, link and collect."""
