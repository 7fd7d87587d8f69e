"""Where a checkout keeps its CMake project."""

import os
from pathlib import Path

from orchestrator.config.cmake_files import folders_below
from orchestrator.config.settings import FILE_NAME, Settings
from orchestrator.config.text import printable, quoted
from orchestrator.errors import UsageError


def checkout_folder(checkout: Path) -> Path:
    if not os.path.isdir(checkout):
        state = "is not a folder" if os.path.exists(checkout) else "does not exist"
        raise UsageError(f"{printable(str(checkout))} {state}", "Name the folder of a CMake project.")
    return checkout.resolve()


def source_folder(checkout: Path, settings: Settings, needs_cmake: bool = True) -> Path:
    source = Path(os.path.realpath(checkout / settings.source))
    setting = f"{settings.source_at}: source {quoted(settings.source)}"
    if not source.is_relative_to(checkout):
        raise UsageError(
            f"{setting} is outside the checkout", "Submit a folder that holds the whole project."
        )
    if is_project(source) or (not needs_cmake and source.is_dir()):
        return source
    if not settings.source:
        cause = f"no CMake project in {printable(str(checkout))}: it has no CMakeLists.txt"
    else:
        cause = f"{setting} {'has no CMakeLists.txt' if os.path.isdir(source) else 'is not a folder'}"
    if found := likely_source(checkout):
        folder = printable(found.relative_to(checkout).as_posix())
        raise UsageError(cause, f'Set source = "{folder}" in {FILE_NAME}: that folder has a CMakeLists.txt.')
    if (checkout / "Makefile").is_file():
        raise UsageError(cause, f"Run `orch init`, which writes an {FILE_NAME} for its Makefile.")
    raise UsageError(
        cause, f"Name the folder of a CMake or Python project, or set `source` or `command` in {FILE_NAME}."
    )


def likely_source(checkout: Path) -> Path | None:
    """The nearest folder with a CMakeLists.txt; among equals, one with a customary name."""
    found = [folder for folder, _ in folders_below(checkout) if is_project(folder)]
    return min(found, key=lambda f: (len(f.parts), f.name not in ("cmake", "src", "cpp")), default=None)


def is_project(folder: Path) -> bool:
    return os.path.isfile(folder / "CMakeLists.txt")
