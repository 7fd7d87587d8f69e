"""The private cluster that a submit starts when no coordinator is named."""
