"""orch.toml and CMake presets, read into one resolved config."""
