"""The verify stage: tries a package as someone who has only that package would."""
