"""Cuts CMake's install scripts down to the rules that concern some files."""

import posixpath
import re
from collections.abc import Callable, Collection

_INCLUDE = re.compile(
    r'(?m)^if\(NOT CMAKE_INSTALL_LOCAL_ONLY\)\n((?:(?: *#.*| *include\(".*"\)|)\n)*)endif\(\)$'
)
_RULE = re.compile(
    r'(?ms)^if\((?:CMAKE_INSTALL_COMPONENT|"x\$\{CMAKE_INSTALL_COMPONENT\}x") STREQUAL .*?^endif\(\)$'
)
_MANIFEST = re.compile(r'file\(WRITE "[^"]*(?:manifest\.txt|\$\{CMAKE_INSTALL_MANIFEST\})"\s+"[^"]*"\)')
_COMMAND = re.compile(r'(?m)^\s*(\w+\s*\(\s*(?:COMMAND "[^"]*"|"[^"]*"|\w*))')
# What CMake itself writes there. `install(CODE)` could do anything with any file.
_GENERATED = re.compile(
    r"(if|elseif|else|endif|foreach|endforeach|set|unset|list|string|message)\(.*"
    r"|file\((INSTALL|RPATH_\w+|DIFFERENT|GLOB|REMOVE)"
    r'|execute_process\(COMMAND "[^"]*strip"|include\("[^"]*/install-cxx-module-bmi-[^"]*"'
)
_SOURCE = re.compile(r'"(/[^"]*)"')


def rules_for(script: str, paths: Collection[str], read: Callable[[str], str]) -> str | None:
    """A script that installs those files, and perhaps others, as the whole would. None if none can."""
    whole = _MANIFEST.sub("", _with_includes(script, read))
    if not all(map(_GENERATED.fullmatch, _COMMAND.findall(whole))):
        return None
    wanted, found = {each: set(_ancestry(each)) for each in paths}, set()

    def kept(rule: re.Match[str]) -> str:
        sources = set(map(posixpath.normpath, _SOURCE.findall(rule[0])))
        found.update(own := [path for path, tops in wanted.items() if not tops.isdisjoint(sources)])
        return rule[0] if own or " RENAME " in rule[0] else ""

    text = _RULE.sub(kept, whole)
    return text if found == wanted.keys() else None


def _with_includes(script: str, read: Callable[[str], str]) -> str:
    def inline(found: re.Match[str]) -> str:
        return "\n".join(_with_includes(each, read) for each in _SOURCE.findall(found[1]))

    return _INCLUDE.sub(inline, read(script))


def _ancestry(path: str) -> list[str]:
    return [path, *_ancestry(posixpath.dirname(path))] if path != "/" else []
