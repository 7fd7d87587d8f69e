"""Installs a build's editable package into the active Python."""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from orchestrator.client.api import Api
from orchestrator.client.local_folder import LocalFolder
from orchestrator.errors import UsageError
from orchestrator.host import python
from orchestrator.host.python import Python
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Kind
from orchestrator.wire import editable_finder
from orchestrator.wire.editable import FINDER, LAYOUT, SITE, Editable
from orchestrator.wire.messages import Build

_TAGS = "Wheel-Version: 1.0\nGenerator: orch\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def active_python() -> Python:
    found = python.active(os.environ.get("PATH", os.defpath))
    if not found:
        raise UsageError("there is no Python on PATH to install into", "Activate an environment.")
    is_managed = any(os.path.exists(f"{folder}/EXTERNALLY-MANAGED") for folder in found.folders)
    if is_managed and found.prefix == found.base and not os.environ.get("PIP_BREAK_SYSTEM_PACKAGES"):
        raise UsageError(
            f"the active Python, in {found.prefix}, takes only the system's own packages",
            "Make an environment, and activate it: python3 -m venv .venv && . .venv/bin/activate",
        )
    return found


def install(api: Api, build: Build, target: Python, tell: Callable[[str], None]) -> str:
    """Returns its name and version. pip runs only if what it installs has changed: an edit needs none."""
    editable, folder = (
        Editable.decode(api.read(build.editable)),
        LocalFolder(Path(build.out), build.local_folder),
    )
    built = [name.removeprefix(f"{SITE}/") for name in folder.names(SITE) if name.startswith(f"{SITE}/")]
    folder.path.mkdir(parents=True, exist_ok=True)
    (fresh := folder.path / f"{LAYOUT}.{os.getpid()}").write_text(
        editable.layout(build.checkout, built), "utf-8"
    )
    fresh.replace(folder.path / LAYOUT)
    editable_finder.Tree(str(folder.path)).update()
    (stem,) = (
        name[: -len(".dist-info/WHEEL")] for name in editable.installed if name.endswith(".dist-info/WHEEL")
    )
    module = f"_orch_editable_{stem.partition('-')[0].lower().replace('.', '_')}"
    finder = FINDER.read_text("utf-8")
    lasting = {name: each for name, each in editable.installed.items() if not name.endswith("/WHEEL")}
    start = (
        f"import {module}; {module}.install({str(folder.path)!a}, {editable.tops!a})"
        f"  # {digest_text(finder, repr(lasting))[:16]}\n"
    )
    if not _holding(target, f"{module}.pth", start):
        tell(f"Installing {stem} and its dependencies with pip.")
        files = {name: (api.read(each.content), each.kind) for name, each in lasting.items()}
        texts = {f"{module}.py": finder, f"{module}.pth": start, f"{stem}.dist-info/WHEEL": _TAGS}
        _pip_install(target, stem, files | {name: (text.encode(), Kind.FILE) for name, text in texts.items()})
        origin = {"url": Path(build.checkout).as_uri(), "dir_info": {"editable": True}}
        for site in _holding(active_python(), f"{module}.pth", start):
            (site / f"{stem}.dist-info/direct_url.json").write_text(json.dumps(origin), "utf-8")
    return stem.replace("-", " ")


def _holding(target: Python, name: str, text: str) -> list[Path]:
    for folder in map(Path, target.folders):
        with suppress(OSError):
            if (folder / name).read_bytes() == text.encode():
                return [folder]
    return []


def _pip_install(target: Python, stem: str, files: dict[str, tuple[bytes, Kind]]) -> None:
    """Of one version, pip would keep what is installed. Forced, it would install all dependencies anew."""
    pip = [sys.executable, "-m", "pip", "--python", target.program, "install", "--disable-pip-version-check"]
    with tempfile.TemporaryDirectory() as folder:
        (wheel := Path(folder, f"{stem}-py3-none-any.whl")).write_bytes(_wheel(stem, files))
        has_dependencies = b"\nRequires-Dist:" in files[f"{stem}.dist-info/METADATA"][0]
        for flags in [*([[]] if has_dependencies else []), ["--force-reinstall", "--no-deps"]]:
            done = subprocess.run(
                [*pip, "--quiet", *flags, wheel],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
            if done.returncode:
                last_words = "\n".join((done.stdout + done.stderr).strip().splitlines()[-8:])
                raise UsageError(
                    f"pip cannot install {stem} into {target.prefix}:\n{last_words}",
                    "Mend that, and run `orch develop` again.",
                )


def _wheel(stem: str, files: dict[str, tuple[bytes, Kind]]) -> bytes:
    data, record, rows = io.BytesIO(), f"{stem}.dist-info/RECORD", []
    with zipfile.ZipFile(data, "w") as archive:
        for name, (content, kind) in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if kind is Kind.EXECUTABLE else 0o100644) << 16
            archive.writestr(member, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rows.append(f'"{name}",sha256={digest},{len(content)}\n')
        archive.writestr(record, "".join([*rows, f"{record},,\n"]))
    return data.getvalue()
