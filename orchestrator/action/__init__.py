"""What a command relied on, as facts about paths."""
