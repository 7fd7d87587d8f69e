"""The package stage: from a build's files to wheels and archives."""
