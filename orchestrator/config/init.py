"""`orch init`: the starter config of a known project, or else one made from the project's own options."""

import json
import re
from pathlib import Path

from orchestrator.config import cmake_text, starters
from orchestrator.config.backend import find_backend
from orchestrator.config.cmake_files import project_files
from orchestrator.config.cmake_text import Command, Option
from orchestrator.config.cuda_switch import find_switch
from orchestrator.config.project import checkout_folder, likely_source, source_folder
from orchestrator.config.settings import FILE_NAME, Settings
from orchestrator.config.text import printable
from orchestrator.errors import UsageError

_MAX_OPTIONS = 500

_STARTER = """\
# Build with `orch submit --config NAME`. Every setting here is optional.

source = {source}  # the folder with CMakeLists.txt
# include = ["third_party/prebuilt/**"]  # send these although git ignores them
# exclude = ["docs/**"]

[config.cpu-linux]
# targets = ["all"]
# env = {{ NAME = "value" }}
# pass-env = ["USE_*"]  # from the submitting shell
# artifacts = ["build/bin/*"]  # globs under build/ or src/
# command = "python setup.py bdist_wheel"  # the project's own build command
# package = {{ kind = "wheel", from = "build/python" }}
# verify = {{ run = "python -c 'import core'" }}
# codegen = {{ attempts = 9, timeout = "30m" }}

[config.cpu-linux.cmake]
CMAKE_BUILD_TYPE = "Release"
{switch_off}{options}
[config.gpu-linux]
extends = "cpu-linux"
# cuda-archs = ["80", "90"]
# mounts = ["/opt/cudnn"]  # folders outside the tree that the build reads

[config.gpu-linux.cmake]
{switch_on}
"""

_FOR_MAKE = """\
# Build with `orch submit`.

[config.cpu-linux]
# With -j2, make gets all of the cluster's slots. Leave it out if the Makefile cannot run in parallel.
command = "make -j2"
# env = { NAME = "value" }
# artifacts = ["src/bin/*"]  # src/ is the top of the checkout. Default: all programs and libraries
"""


def write_starter(checkout: Path) -> Path:
    checkout = checkout_folder(checkout)
    text = known.text if (known := starters.find(checkout)) else _from_options(checkout)
    path = checkout / FILE_NAME
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{printable(str(path))} already exists", "Edit it, or delete it first.") from None
    except OSError as error:
        raise UsageError(
            f"cannot write {printable(str(path))}: {error.strerror}", "Make the folder writable."
        ) from None
    return path


def _from_options(checkout: Path) -> str:
    source = checkout if find_backend(checkout) else likely_source(checkout)
    if not source and (checkout / "Makefile").is_file():
        return _FOR_MAKE
    source = source or source_folder(checkout, Settings())
    folder = source.relative_to(checkout).as_posix()
    if not folder.isprintable() or "\\" in folder:
        raise UsageError(f"{FILE_NAME} cannot name the folder {printable(folder)}", "Rename the folder.")
    top = cmake_text.read_commands(source / "CMakeLists.txt")
    switch = find_switch(checkout, source, top)
    options = [option for option in _own_options(checkout, source, top) if option.name != switch]
    entries = [_entry(option) for option in options[:_MAX_OPTIONS]]
    if len(options) > _MAX_OPTIONS:
        entries.append(f"# The project has {len(options) - _MAX_OPTIONS} more options.\n")
    return _STARTER.format(
        source=json.dumps(folder, ensure_ascii=False),
        switch_off=f"{_key(switch)} = false  # the project's CUDA switch\n" if switch else "",
        options="".join("\n" + entry for entry in entries),
        switch_on=f"{_key(switch)} = true" if switch else "# If the project has a CUDA switch, set it here.",
    )


def _own_options(checkout: Path, source: Path, top: list[Command]) -> list[Option]:
    """Those of the top file and of what it includes. Subfolders are mostly other people's projects."""
    commands = [
        command for file in project_files(checkout, source, top, subfolders=False) for command in file
    ]
    found: dict[str, Option] = {}
    for option in cmake_text.options(commands, cmake_text.wrappers(commands)):
        found.setdefault(option.name, option)
    return [option for option in found.values() if option.name != "CMAKE_BUILD_TYPE"]


def _entry(option: Option) -> str:
    value = cmake_text.is_true(option.default) and cmake_text.is_constant(option.default)
    about = f"{_one_line(option.help)} (default: {_one_line(option.default)})".lstrip()
    return f"# {about}\n# {_key(option.name)} = {str(value).lower()}\n"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'


def _one_line(text: str) -> str:
    unescaped = re.sub(r"\\(.)", lambda m: " " if m[1] in "nrt\r\n" else m[1], text[:500], flags=re.DOTALL)
    return " ".join("".join(c if c.isprintable() else " " for c in unescaped).split())
