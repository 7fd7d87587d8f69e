"""The pure core: readiness, priority, placement and retries. No I/O and no clock."""
