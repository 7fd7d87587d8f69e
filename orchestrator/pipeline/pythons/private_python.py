"""Gives a workspace a writable Python environment of its own."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.context import Context
from orchestrator.errors import UsageError
from orchestrator.sandbox import overlay
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import empty_folder, remove
from orchestrator.wire.messages import Borrowed

_FORMAT = "2"  # of what `new_python` makes
_SECONDS = 3600
_UNSET = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


async def provide(context: Context) -> None:
    """The first workspace to want these packages installs them. Later ones get a copy."""
    workspace, interpreter = context.workspace, context.interpreter
    requires = [*context.request.requires, *_added(context)]
    borrowed = context.request.borrowed or Borrowed()
    key = (
        digest_text(_FORMAT, context.root, interpreter, borrowed.packages, *borrowed.folders, *requires)[:32]
        if interpreter
        else ""
    )
    if workspace.database.fact("python", "") == key:
        return
    folder, template = workspace.root / "python", latest(context.pythons, key)
    workspace.database.put_fact("python", "unknown")
    workspace.save()
    await in_thread(empty_folder, folder)
    if is_copied := bool(key) and template.exists():
        template.touch()  # The collector goes by this time.
        await in_thread(lambda: shutil.copytree(template, folder, symlinks=True, dirs_exist_ok=True))
        if await is_outdated(context, interpreter, workspace.root, "python", requires):
            is_copied = False
            await in_thread(empty_folder, folder)
    if key and not is_copied:
        await create(context, interpreter, workspace.root, "python", warm=False)
        if borrowed.folders:
            await borrow(context, interpreter, workspace.root, "python", borrowed.folders)
        if requires:
            await install(context, interpreter, workspace.root, "python", requires)
            await in_thread(_keep, folder, successor(context.pythons, key))
    workspace.database.put_fact("python", key)
    workspace.save()


def latest(pythons: Path, key: str) -> Path:
    """An environment is never changed, since a build may be using it. Newer releases go into a successor."""
    return max(pythons.glob(f"{key}-*"), default=pythons / key)


def successor(pythons: Path, key: str) -> Path:
    return pythons / f"{key}-{time.time_ns():020}"


async def is_outdated(
    context: Context, interpreter: str, root: Path, place: str, requires: Sequence[str]
) -> bool:
    """Whether pip would now take other releases. Only a clean build asks."""
    if not (context.request.clean and requires):
        return False
    # What is borrowed must stay as it is, so there only the named packages count.
    strategy = "only-if-needed" if context.request.borrowed else "eager"
    flags = [
        "--dry-run",
        "--upgrade",
        f"--upgrade-strategy={strategy}",
        "--retries=0",
        "--quiet",
        "--report=-",
    ]
    finished = await _try(context, interpreter, root, _pip_install(context, root, place, flags, requires))
    return not re.search(r'"install": \[\]', finished.output)


async def add(context: Context, requires: Sequence[str]) -> None:
    """What a backend asks for stays: it stops asking for a program once it finds it."""
    added = sorted({*_added(context), *requires} - {*context.request.requires})
    context.workspace.database.put_fact("python added", (_asker(context), added))
    await provide(context)


def _added(context: Context) -> list[str]:
    asker, added = context.workspace.database.fact("python added", ("", []))
    return list(added) if asker == _asker(context) else []


def _asker(context: Context) -> str:
    return digest_text(context.request.backend, *context.request.requires)


async def create(context: Context, interpreter: str, root: Path, place: str, warm: bool) -> None:
    script = Path(__file__).with_name("new_python.py").read_text("utf-8")
    argv = [interpreter, "-I", "-c", script, f"{context.sandbox.root_of(root)}/{place}", *["--warm"] * warm]
    await _run(context, interpreter, root, argv)


async def borrow(
    context: Context,
    interpreter: str,
    root: Path,
    place: str,
    folders: Sequence[str],
    names: Sequence[str] = (),
) -> None:
    script = Path(__file__).with_name("borrow.py").read_text("utf-8")
    python = f"{context.sandbox.root_of(root)}/{place}/bin/python"
    await _run(context, interpreter, root, [python, "-I", "-c", script, os.pathsep.join(folders), *names])


async def install(
    context: Context, interpreter: str, root: Path, place: str, requires: Sequence[str]
) -> None:
    context.recorder.note(f"Making a Python environment with {', '.join(requires)}, once.")
    await _run(context, interpreter, root, _pip_install(context, root, place, (), requires))


def _pip_install(
    context: Context, root: Path, place: str, flags: Sequence[str], requires: Sequence[str]
) -> list[str]:
    python = f"{context.sandbox.root_of(root)}/{place}/bin/python"
    return [python, "-m", "pip", "install", "--disable-pip-version-check", *flags, "--", *requires]


async def _run(context: Context, interpreter: str, root: Path, argv: Sequence[str]) -> None:
    if (finished := await _try(context, interpreter, root, argv)).status:
        last_words = "\n".join(finished.output.strip().splitlines()[-8:])
        raise UsageError(
            f"cannot make the Python environment:\n{context.for_user(last_words)}",
            "Correct the requirement in orch.toml or pyproject.toml, or pip's settings on the coordinator.",
        )


async def _try(context: Context, interpreter: str, root: Path, argv: Sequence[str]) -> Finished:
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
    mounts = (*context.environment.mounts, prefix, *(path for path in named if path.startswith("/")))
    variables = {name: value for name, value in context.environment.variables.items() if name not in _UNSET}
    environment = replace(context.environment, variables=variables | settings, mounts=mounts)
    home = f"{context.sandbox.root_of(root)}/home"
    with (
        overlay.temporary(context.workspace.scratch) as layer,
        context.recorder.activity("making a Python environment") as activity,
    ):
        launch = context.sandbox.launch(argv, environment, root, home, temporary=layer)
        return await run_process(replace(launch, listener=activity.hear), _SECONDS)


def _keep(folder: Path, template: Path) -> None:
    template.parent.mkdir(exist_ok=True)
    fresh = Path(tempfile.mkdtemp(dir=template.parent))
    try:
        shutil.copytree(folder, fresh, symlinks=True, dirs_exist_ok=True)
        fresh.rename(template).touch()
    except OSError:  # The disk is full. This workspace has what it needs.
        remove(fresh)
