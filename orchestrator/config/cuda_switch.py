"""Finding the option with which a project turns CUDA on."""

import re
from pathlib import Path

from orchestrator.config import cmake_text
from orchestrator.config.cmake_files import project_files
from orchestrator.config.cmake_text import Command, Option

_SWITCH = re.compile(
    r"(?:(?P<owner>\w+?)_)??(?:(?P<verb>USE|WITH|ENABLE|BUILD|BUILD_WITH)_)?"
    r"(?P<kind>CUDA|GPU)(?:_(?:ENABLED?|SUPPORT))?"
)
# Words that make an option the opposite of a switch, or a detail of a CUDA build.
_QUALIFIER = re.compile(
    r"(?:^|_)(?:NO|NOT|DISABLED?|WITHOUT|SKIP|FORCE|REQUIRE|HAS|HAVE|STATIC|SHARED|DYNAMIC|LINK|SYSTEM|MULTI"
    r"|TESTS?|TESTING|BENCH|BENCHMARKS?|EXAMPLES?|DEBUG|PROFILE|VERBOSE|CLANG|USE|WITH|ENABLE|BUILD)(?:_|$)"
)
_OTHER_API = re.compile(r"opencl|vulkan|metal|opengl|rocm|sycl|\bhip\b", re.IGNORECASE)


def find_switch(checkout: Path, source: Path, top: list[Command]) -> str | None:
    """The best candidate in the first file that has one. `top` is the top CMakeLists.txt."""
    wrappers: set[str] = set()
    for commands in project_files(checkout, source, top):
        defined = cmake_text.wrappers(commands)
        wrappers |= defined
        if name := _best(commands, wrappers):
            return name
        # The top file may use a wrapper that only this one defines.
        if defined and (name := _best(top, wrappers)):
            return name
    return None


def _best(commands: list[Command], wrappers: set[str]) -> str | None:
    ranked = [(rank, o.name) for o in cmake_text.options(commands, wrappers) if (rank := _rank(o))]
    return max(ranked, key=lambda candidate: candidate[0])[1] if ranked else None


def _rank(option: Option) -> int:
    """0 for what is no CUDA switch. CUDA beats GPU, and a plain name beats one with an owner."""
    found = _SWITCH.fullmatch(option.name.upper()) if len(option.name) < 100 else None
    if not found or _QUALIFIER.search(owner := found["owner"] or ""):
        return 0
    if "_" in owner and not found["verb"] and found["kind"] == "GPU":
        return 0
    if found["kind"] == "GPU" and _OTHER_API.search(option.help) and "CUDA" not in option.help.upper():
        return 0
    return 1 + 8 * (found["kind"] == "CUDA") + 4 * bool(found["verb"]) + 2 * ("_" not in owner) + (not owner)
