"""The manifest beside the artifacts: what they are, and what they were made from."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

from orchestrator.observe.recorder import Recorder
from orchestrator.wire.messages import Artifact
from orchestrator.workspace.execution_root import ExecutionRoot

_FORMAT = 1
_ORCH = version("orch")


def manifest(root: ExecutionRoot, recorder: Recorder, artifacts: Sequence[Artifact]) -> str:
    """A blob. It holds no time and no checkout's path, and no variable's value, which may be a secret."""
    request, verification = recorder.mask.request(root.request), recorder.verification
    repositories = {each.path: each for each in request.source.repositories}
    is_dirty = request.source.untracked or any(each.dirty for each in repositories.values())
    top = repositories.pop("", None)
    value = {
        "format": _FORMAT,
        "orch": _ORCH,
        "artifacts": [{"path": each.path, "sha256": each.sha256, "bytes": each.size} for each in artifacts],
        "source": {
            "tree": root.workspace.content,
            "commit": (top.head or None) if top else None,
            "dirty": is_dirty if top else None,
            "submodules": {path: each.head for path, each in repositories.items()},
        },
        "config": {
            "name": request.config,
            "cmake": request.defines,
            "targets": request.targets,
            "command": request.command,
            "backend": request.backend,
            "variables": sorted(request.environment.variables),
            "python": root.environment.python_version,
            "requires": request.requires,
        },
        "toolchain": {
            "compilers": dict(sorted(recorder.toolchains.items())),
            "pinned": request.toolchain,
        },
        "verify": verification and asdict(verification),
    }
    return root.workspace.blobs.put(json.dumps(value, indent=1).encode() + b"\n")
