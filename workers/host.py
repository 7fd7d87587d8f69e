"""What a worker's machine has."""

import subprocess


def gpus() -> tuple[str, ...]:
    """The names of its NVIDIA devices."""
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(listed.stdout.splitlines())
