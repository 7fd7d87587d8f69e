"""Asks the submitting shell's Python where it lives."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.store.digests import digest_text

_QUESTION = (
    "import json, site, sys; "
    "print(json.dumps([sys.prefix, sys.base_prefix, site.ENABLE_USER_SITE and site.USER_BASE, sys.path[1:], "
    "'%d.%d' % sys.version_info[:2] + 't' * ('t' in sys.abiflags)]))"
)
_asked_ahead: dict[str, subprocess.Popen[bytes]] = {}


@dataclass(frozen=True)
class Python:
    program: str
    prefix: str
    base: str
    user_base: str  # of `pip install --user`, if it holds packages
    folders: tuple[str, ...]  # that it imports from
    packages: str
    version: str  # such as 3.12 or, if it is free-threaded, 3.13t

    @property
    def found_in(self) -> str:
        """The entry of PATH."""
        return os.path.dirname(self.program)

    def distributions(self) -> Iterator[tuple[str, str]]:
        """Each one's name and version."""
        for folder in self.folders:
            with suppress(OSError):
                for stem, suffix in map(os.path.splitext, os.listdir(folder)):
                    if suffix in (".dist-info", ".egg-info"):
                        name, version, *_ = f"{stem}-".split("-")
                        yield name, version


def ask_ahead(path: str) -> None:
    """For the next call of `active`. That Python starts while this one loads its modules."""
    with suppress(OSError):
        if program := _program_on(path):
            _asked_ahead[program] = _ask(program)


def _program_on(path: str) -> str | None:
    return shutil.which("python3", path=path) or shutil.which("python", path=path)


def _ask(program: str) -> subprocess.Popen[bytes]:
    # -E, because the build does not get PYTHONPATH either. No file in the current folder may shadow json.
    argv = [program, "-E", "-c", f"import sys; sys.path[0] = '/nonexistent'; {_QUESTION}"]
    return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def active(path: str) -> Python | None:
    if not (program := _program_on(path)):
        return None
    try:
        with _asked_ahead.pop(program, None) or _ask(program) as asked:
            try:
                answer, _ = asked.communicate(timeout=30)
            finally:
                asked.kill()
        if asked.returncode:
            return None
        prefix, base, user_base, imports, version = json.loads(answer.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return None
    folders = tuple(filter(os.path.isdir, imports))
    names: list[str] = []
    for folder in folders:
        with suppress(OSError):
            if folder.endswith("-packages"):  # Each package's version is in the name of its metadata.
                names += sorted(name for name in os.listdir(folder) if name != "__pycache__")
    uses_own = user_base and any(folder.startswith(f"{user_base}/") for folder in folders)
    packages = digest_text(os.path.realpath(base), *names)
    return Python(program, prefix, base, user_base if uses_own else "", folders, packages, version)


def base_for_environments(program: str, version: str) -> str:
    """The interpreter behind `program`, if it has this version, its headers and ensurepip. Else empty."""
    question = (
        "import ensurepip, os, platform, sys, sysconfig; "
        "assert os.path.exists(sysconfig.get_path('include') + '/Python.h'); "
        f"assert ('t' in sys.abiflags) == {version.endswith('t')}; "
        "print(platform.python_version() + '.', os.path.realpath(sys._base_executable))"
    )
    try:
        answer = subprocess.check_output(
            [program, "-I", "-c", question], stderr=subprocess.DEVNULL, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    found, _, base = os.fsdecode(answer).strip().partition(" ")
    return base if found.startswith(f"{version.removesuffix('t')}.") else ""
