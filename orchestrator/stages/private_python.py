"""Gives a workspace a writable Python environment of its own."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.stages.context import Context, in_thread, run_process
from orchestrator.store.digests import digest_text
from orchestrator.store.folders import empty_folder, remove

_SCRIPT = (
    'base=$0 prefix=$1; shift; "$base" -m venv "$prefix" && { [ $# = 0 ] || "$prefix/bin/pip" install "$@"; }'
)
_SECONDS = 3600


async def provide(context: Context, interpreter: str, templates: Path) -> None:
    """The first workspace to want these packages installs them. Later ones get a copy."""
    request, workspace = context.request, context.workspace
    key = digest_text(context.root, interpreter, *request.requires)[:32] if interpreter else ""
    if workspace.ledger.fact("python", "") == key:
        return
    folder, template = workspace.root / "python", templates / key
    workspace.ledger.put_fact("python", "unknown")
    workspace.save()
    await in_thread(empty_folder, folder)
    if key and template.exists():
        template.touch()  # The collector goes by this time.
        await in_thread(lambda: shutil.copytree(template, folder, symlinks=True, dirs_exist_ok=True))
    elif key:
        await _install(context, interpreter)
        await in_thread(_keep, folder, template)
    workspace.ledger.put_fact("python", key)
    workspace.save()


async def _install(context: Context, interpreter: str) -> None:
    """In the sandbox, because installing runs a package's code. Only pip gets the coordinator's settings."""
    request = context.request
    packages = f" with {', '.join(request.requires)}" * bool(request.requires)
    context.recorder.note(f"Making a Python {request.python} environment{packages}, once.")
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
    mounts = (*context.environment.mounts, *(path for path in named if path.startswith("/")))
    environment = replace(
        context.environment, variables={**context.environment.variables, **settings}, mounts=mounts
    )
    requires = ["--", *request.requires] * bool(request.requires)
    argv = ["/bin/sh", "-c", _SCRIPT, interpreter, f"{context.root}/python", *requires]
    launch = context.sandbox.launch(argv, environment, context.workspace.root, f"{context.root}/home")
    finished = await run_process(launch, _SECONDS)
    if finished.status:
        last_words = "\n".join(finished.output.strip().splitlines()[-8:])
        raise UsageError(
            f"cannot make the Python environment:\n{context.for_user(last_words)}",
            "Correct `requires` in orch.toml, or pip's settings on the coordinator.",
        )


def _keep(folder: Path, template: Path) -> None:
    template.parent.mkdir(exist_ok=True)
    fresh = Path(tempfile.mkdtemp(dir=template.parent))
    try:
        shutil.copytree(folder, fresh, symlinks=True, dirs_exist_ok=True)
        fresh.rename(template).touch()
    except OSError:  # Another build was quicker, or the disk is full. This workspace has what it needs.
        remove(fresh)
