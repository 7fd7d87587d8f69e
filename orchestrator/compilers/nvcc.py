"""The flags that nvcc takes from its environment."""

from collections.abc import Mapping

PREPENDED, APPENDED = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"
SEED = "--frandom-seed"


def added_flags(variables: Mapping[str, str]) -> tuple[str, str]:
    """Those before the command's own, and those after."""
    return variables.get(PREPENDED, ""), variables.get(APPENDED, "")
