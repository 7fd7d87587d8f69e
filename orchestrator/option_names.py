"""The variables that projects take their options from."""

import re

SWITCH = re.compile(r"(USE|BUILD|WITH)_\w+")
ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"


def is_option(name: str) -> bool:
    return name == ARCHITECTURES or bool(SWITCH.fullmatch(name))
