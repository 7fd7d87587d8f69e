"""An action and its result, what a command relied on, and the key that says whether that still holds."""
