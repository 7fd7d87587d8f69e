"""The .dist-info folder of a wheel that no backend builds."""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pyproject_metadata import ConfigurationError, StandardMetadata

from orchestrator.errors import UsageError
from orchestrator.package.elf import Elf

_README_TYPES = {".md": "text/markdown", ".rst": "text/x-rst"}
_VERSIONED_MODULE = re.compile(r"\.(?:cpython-|cp)(\d+)([a-z]*)-[^/]*\.(?:so|pyd)$")


@dataclass(frozen=True)
class Described:
    stem: str  # NAME-VERSION, as in file names
    files: dict[str, bytes]  # below .dist-info


def tag_of(names: Mapping[str, object], binaries: Mapping[str, Elf], python: str, platform: str) -> str:
    """`python` is the build's version, for a module whose name does not tell. `platform` may be empty."""
    digits = "".join(python.removesuffix("t").split(".")[:2])
    modules = [
        name for name in names if name.endswith(".pyd") or (name in binaries and binaries[name].is_module)
    ]
    abis = {"".join(found.groups()) if (found := _VERSIONED_MODULE.search(name)) else "" for name in modules}
    machines = {elf.machine for elf in binaries.values()}
    if len(abis - {""}) > 1 or (len(machines) > 1 and not platform):
        mixed = " and ".join(sorted(machines if len(machines) > 1 else abis - {""}))
        raise UsageError(f"one wheel cannot hold binaries for both {mixed}", "Stage those of one kind only.")
    if not platform and any(name.endswith(".pyd") for name in modules):
        raise UsageError("the wheel is for Windows", 'Set `package.platform`, such as "win_amd64".')
    platform = platform or (f"linux_{machines.pop()}" if machines else "any")
    if not modules:
        return f"py3-none-{platform}"
    if all(".abi3." in name for name in modules):
        return f"cp{digits}-abi3-{platform}"
    abi = max(abis) or (f"{digits}t" if python.endswith("t") else digits)
    return f"cp{abi.rstrip('dt')}-cp{abi}-{platform}"


def describe(
    pyproject: bytes,
    read: Callable[[str], bytes],
    stated: Mapping[str, str],
    fallback: Mapping[str, str],
    tag: str,
) -> Described:
    """The name and the version are `stated`, else the [project] table's, else `fallback`'s.

    `read` gives a file beside pyproject.toml. The library gets texts, so that it opens no path of the user's.
    """
    try:
        table = {**fallback, **tomllib.loads(pyproject.decode("utf-8-sig")).get("project", {}), **stated}
        table.pop("dynamic", None)
        licenses = {
            name: read(name) for name in table.pop("license-files", ()) if re.fullmatch(r"[\w.-]+", name)
        }
        project = StandardMetadata.from_pyproject({"project": _with_texts(table, read)})
        project.license_files = list(map(Path, licenses)) or None
        files = {"METADATA": bytes(project.as_rfc822())}
    except (ConfigurationError, ValueError, TypeError, OSError) as error:
        raise UsageError(
            f"cannot describe the wheel: {error}",
            "Mend [project] in pyproject.toml, or `name` and `version` under `package` in orch.toml.",
        ) from None
    files |= {f"licenses/{name}": text for name, text in licenses.items()}
    pure = str(tag.endswith("-any")).lower()
    files["WHEEL"] = f"Wheel-Version: 1.0\nGenerator: orch\nRoot-Is-Purelib: {pure}\nTag: {tag}\n".encode()
    groups = {"console_scripts": project.scripts, "gui_scripts": project.gui_scripts, **project.entrypoints}
    if sections := [
        "".join([f"[{group}]\n", *(f"{name} = {target}\n" for name, target in points.items())])
        for group, points in groups.items()
        if points
    ]:
        files["entry_points.txt"] = "\n".join(sections).encode()
    return Described(f"{canonicalize_name(project.name).replace('-', '_')}-{project.version}", files)


def _with_texts(table: dict[str, Any], read: Callable[[str], bytes]) -> dict[str, Any]:
    if isinstance(name := table.get("readme"), str):
        table["readme"] = {"file": name, "content-type": _README_TYPES.get(Path(name).suffix, "text/plain")}
    for key in ("readme", "license"):
        if isinstance(table.get(key), dict) and "file" in table[key]:
            table[key]["text"] = read(table[key].pop("file")).decode()
    return table
