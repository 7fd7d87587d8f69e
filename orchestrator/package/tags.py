"""Checks that a package's binaries meet the tags in its name."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from importlib.resources import files
from typing import Any

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from orchestrator.package.elf import Elf

_ALIASES = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
_MANYLINUX = re.compile(r"manylinux_(\d+)_(\d+)")
_MODULE_ABI = re.compile(r"\.cpython-(\d+[a-z]*)-[^/]*\.so$")


def of_wheel(name: str) -> frozenset[Tag]:
    """Empty if no wheel could have that name."""
    try:
        return parse_wheel_filename(name)[3]
    except InvalidWheelFilename:
        return frozenset()


def platforms_of(wheel: str) -> str:
    return ".".join(sorted({tag.platform for tag in of_wheel(wheel)}))


def of_python(tags: Collection[Tag], binaries: Mapping[str, Elf]) -> Iterator[str]:
    """What is untrue about a wheel's first two tags."""
    built_for = {name: found[1] for name in binaries if (found := _MODULE_ABI.search(name))}
    for tag in sorted({each.interpreter if each.abi == "none" else each.abi for each in tags}):
        # A wheel may hold each module for several Pythons.
        served = {name.partition(".cpython-")[0] for name, abi in built_for.items() if tag == f"cp{abi}"}
        for name, abi in built_for.items():
            if binaries[name].is_module and name.partition(".cpython-")[0] not in served:
                yield f"{name} is only for cp{abi}, and the wheel is tagged {tag}"


def of_platform(platforms: str, binaries: Mapping[str, Elf], prebuilt: Collection[str]) -> Iterator[str]:
    """A `prebuilt` file for another platform is only data."""
    packaged = {name.rpartition("/")[2] for name in binaries}
    for tag in platforms.split("."):
        policy = _policy(tag)
        for name, binary in sorted(binaries.items()):
            is_glibc = "libc.so.6" in binary.needed
            is_musl = any(each.startswith("libc.musl") for each in binary.needed)
            is_other_libc = (is_glibc and tag.startswith("musl")) or (is_musl and bool(policy))
            if "linux" not in tag or not tag.endswith(f"_{binary.machine}") or is_other_libc:
                if name not in prebuilt:
                    kind = " with glibc" if is_glibc and tag.startswith("musl") else ""
                    yield f"{name} is for Linux on {binary.machine}{kind}, not for {tag}"
            elif policy:
                needed = [version for library, version in binary.versions if library not in packaged]
                if late := [each for each in needed if not _allows(policy, tag, binary.machine, each)]:
                    yield f"{name} needs {max(late, key=_numbers)}, which {tag} does not have"


def system_libraries(platforms: str) -> set[str] | None:
    """Those that every system of a manylinux tag has. None if the tags promise nothing of the kind."""
    lists = [set(policy["lib_whitelist"]) for tag in platforms.split(".") if (policy := _policy(tag))]
    return set.intersection(*lists) if lists else None


def _glibc(tag: str) -> tuple[int, ...]:
    found = _MANYLINUX.match(_ALIASES.get(tag.partition("_")[0], tag))
    return tuple(map(int, found.groups())) if found else ()


def _policy(tag: str) -> Any:
    """auditwheel's record of the newest manylinux that is no newer than the tag."""
    if not _glibc(tag):
        return None
    policies = json.loads((files("auditwheel") / "policy/manylinux-policy.json").read_bytes())
    known = sorted((each for each in policies if _glibc(each["name"])), key=lambda each: _glibc(each["name"]))
    return [known[0], *(each for each in known if _glibc(each["name"]) <= _glibc(tag))][-1]


def _allows(policy: Any, tag: str, machine: str, version: str) -> bool:
    family, _, number = version.partition("_")
    if family == "GLIBC" and number[:1].isdigit():
        return _numbers(number)[:2] <= _glibc(tag)
    allowed = policy["symbol_versions"].get(machine, {}).get(family)
    return allowed is None or number in allowed


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
