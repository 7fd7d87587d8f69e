"""Gives a workspace a writable Python environment of its own."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.sandbox import overlay
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.sandbox import Mounts
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import empty_folder, remove
from orchestrator.wire.messages import Borrowed

_FORMAT = "3"  # of what `new_python` makes
_SECONDS = 3600
_UNSET = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


async def provide(pythons: Pythons) -> None:
    """The first workspace to want these packages installs them. Later ones get a copy."""
    workspace, interpreter = pythons.root.workspace, pythons.interpreter
    requires = [*pythons.root.request.requires, *_added(pythons)]
    borrowed = pythons.root.request.borrowed or Borrowed()
    key = (
        digest_text(_FORMAT, pythons.root.path, interpreter, borrowed.packages, *borrowed.folders, *requires)[
            :32
        ]
        if interpreter
        else ""
    )
    if workspace.database.fact("python", "") == key:
        return
    folder, template = workspace.root / "python", latest(pythons.folder, key)
    workspace.database.put_fact("python", "unknown")
    workspace.save()
    await in_thread(empty_folder, folder)
    if is_copied := bool(key) and template.exists():
        template.touch()  # The collector goes by this time.
        await in_thread(lambda: shutil.copytree(template, folder, symlinks=True, dirs_exist_ok=True))
        if await is_outdated(pythons, interpreter, workspace.root, "python", requires):
            is_copied = False
            await in_thread(empty_folder, folder)
    if key and not is_copied:
        await create(pythons, interpreter, workspace.root, "python", warm=False)
        if borrowed.folders:
            await borrow(pythons, interpreter, workspace.root, "python", borrowed.folders)
        if requires:
            await install(pythons, interpreter, workspace.root, "python", requires)
            await in_thread(_keep, folder, successor(pythons.folder, key))
    pythons.root.files.look_again([f"{pythons.root.path}/python"])
    workspace.database.put_fact("python", key)
    workspace.save()


def latest(folder: Path, key: str) -> Path:
    """An environment is never changed, since a build may be using it. Newer releases go into a successor."""
    return max(folder.glob(f"{key}-*"), default=folder / key)


def successor(folder: Path, key: str) -> Path:
    return folder / f"{key}-{time.time_ns():020}"


async def is_outdated(
    pythons: Pythons, interpreter: str, tree: Path, place: str, requires: Sequence[str]
) -> bool:
    """Whether pip would now take other releases. Only a clean build asks."""
    if not (pythons.root.request.clean and requires):
        return False
    # What is borrowed must stay as it is, so there only the named packages count.
    strategy = "only-if-needed" if pythons.root.request.borrowed else "eager"
    flags = [
        "--dry-run",
        "--upgrade",
        f"--upgrade-strategy={strategy}",
        "--retries=0",
        "--quiet",
        "--report=-",
    ]
    finished = await _try(pythons, interpreter, tree, _pip_install(pythons, tree, place, flags, requires))
    return not re.search(r'"install": \[\]', finished.output)


async def add(pythons: Pythons, requires: Sequence[str]) -> list[str]:
    """What a backend asks for stays: it stops asking for a program once it finds it."""
    added = sorted({*_added(pythons), *requires} - {*pythons.root.request.requires})
    pythons.root.workspace.database.put_fact("python added", (_asker(pythons), added))
    await provide(pythons)
    return added


def _added(pythons: Pythons) -> list[str]:
    asker, added = pythons.root.workspace.database.fact("python added", ("", []))
    return list(added) if asker == _asker(pythons) else []


def _asker(pythons: Pythons) -> str:
    return digest_text(pythons.root.request.backend, *pythons.root.request.requires)


async def create(pythons: Pythons, interpreter: str, tree: Path, place: str, warm: bool) -> None:
    script = Path(__file__).with_name("new_python.py").read_text("utf-8")
    argv = [
        interpreter,
        "-I",
        "-c",
        script,
        f"{pythons.root.sandbox.root_of(tree)}/{place}",
        *(["--warm"] if warm else []),
    ]
    await _run(pythons, interpreter, tree, argv)


async def borrow(
    pythons: Pythons,
    interpreter: str,
    tree: Path,
    place: str,
    folders: Sequence[str],
    names: Sequence[str] = (),
) -> None:
    script = Path(__file__).with_name("borrow.py").read_text("utf-8")
    python = f"{pythons.root.sandbox.root_of(tree)}/{place}/bin/python"
    await _run(pythons, interpreter, tree, [python, "-I", "-c", script, os.pathsep.join(folders), *names])


async def install(
    pythons: Pythons, interpreter: str, tree: Path, place: str, requires: Sequence[str]
) -> None:
    pythons.recorder.note(f"Making a Python environment with {', '.join(requires)}, once.")
    await _run(pythons, interpreter, tree, _pip_install(pythons, tree, place, (), requires))


def _pip_install(
    pythons: Pythons, tree: Path, place: str, flags: Sequence[str], requires: Sequence[str]
) -> list[str]:
    python = f"{pythons.root.sandbox.root_of(tree)}/{place}/bin/python"
    return [python, "-m", "pip", "install", "--disable-pip-version-check", *flags, "--", *requires]


async def _run(pythons: Pythons, interpreter: str, tree: Path, argv: Sequence[str]) -> None:
    if (finished := await _try(pythons, interpreter, tree, argv)).status:
        last_words = "\n".join(finished.output.strip().splitlines()[-8:])
        raise UsageError(
            f"cannot make the Python environment:\n{pythons.root.for_user(last_words)}",
            "Correct the requirement in orch.toml or pyproject.toml, or pip's settings on the coordinator.",
        )


async def _try(pythons: Pythons, interpreter: str, tree: Path, argv: Sequence[str]) -> Finished:
    """In the sandbox, because installing runs a package's code. Only pip gets the coordinator's settings."""
    settings = {
        name: value
        for name, value in os.environ.items()
        if name.upper().startswith(("PIP_", "SSL_CERT_")) or name.upper().endswith("_PROXY")
    }
    own = [
        path
        for path in (Path.home() / ".config/pip/pip.conf", Path.home() / ".pip/pip.conf")
        if path.exists()
    ]
    settings = {**({"PIP_CONFIG_FILE": str(own[0])} if own else {}), **settings, "PIP_NO_CACHE_DIR": "1"}
    named = (word.removeprefix("file://") for value in settings.values() for word in value.split())
    prefix = os.path.dirname(os.path.dirname(interpreter))
    mounts = (*pythons.root.environment.mounts, prefix, *(path for path in named if path.startswith("/")))
    variables = {
        name: value for name, value in pythons.root.environment.variables.items() if name not in _UNSET
    }
    environment = replace(pythons.root.environment, variables=variables | settings, mounts=mounts)
    home = f"{pythons.root.sandbox.root_of(tree)}/home"
    with (
        overlay.temporary(pythons.root.workspace.scratch) as layer,
        pythons.recorder.activity("making a Python environment") as activity,
    ):
        launch = pythons.root.sandbox.launch(argv, environment, tree, home, Mounts(temporary=layer))
        return await run_process(replace(launch, listener=activity.hear), _SECONDS)


def _keep(folder: Path, template: Path) -> None:
    template.parent.mkdir(exist_ok=True)
    fresh = Path(tempfile.mkdtemp(dir=template.parent))
    try:
        shutil.copytree(folder, fresh, symlinks=True, dirs_exist_ok=True)
        fresh.rename(template).touch()
    except OSError:  # The disk is full. This workspace has what it needs.
        remove(fresh)
