"""Whether a build compiles CUDA at all, and for which architectures."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.rules.manifest import Manifest
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.execution_root import ExecutionRoot

_FACT = "cuda"  # A nested build that is current is not read again, so each manifest's answer is kept.
_CALLS = "<calls> "
_ARCHITECTURE = re.compile(r"(?:^|[ ;])(?:-arch|--gpu-architecture)[= ;]+([\w-]+)")
_CODE = re.compile(r"(?:^|[ ;,=])(?:-code|--gpu-code|code)[= ;]+\W*((?:(?:sm|compute|lto)_\w+,?)+)")


def architectures(flags: str) -> tuple[str, ...]:
    """What nvcc makes of these flags: machine code as sm_80, and PTX as compute_80."""
    codes = [name for listed in _CODE.findall(flags) for name in listed.split(",") if name]
    if not re.search(r"-code[= ;]+\W*(sm|compute|lto)_", flags):
        for name in _ARCHITECTURE.findall(flags):
            codes += [name, name.replace("sm_", "compute_")]
    return tuple(dict.fromkeys(codes)) or ("default",)


def require_in(root: ExecutionRoot, manifest: Manifest) -> None:
    """For the project's own manifest, before hours are spent. Its CUDA may still lie in a nested build."""
    if root.request.cuda and not manifest.has_cuda and not manifest.may_nest():
        raise _missing(root)


def remember(root: ExecutionRoot, manifest: Manifest, compiled: Iterable[Iterable[str]]) -> None:
    known, found = _known(root), sorted(set().union(*compiled))
    known.pop(manifest.scope, None)
    if found or manifest.has_cuda:
        known[manifest.scope] = found
    root.workspace.database.put_fact(_FACT, known)


def remember_calls(root: ExecutionRoot, caller: str, compiled: Collection[str]) -> None:
    """For the kernels that a step asked for. The project's own command has the empty name."""
    known = _known(root)
    if not (known.pop(_CALLS + caller, None) or compiled):
        return
    root.workspace.database.put_fact(_FACT, known | ({_CALLS + caller: sorted(compiled)} if compiled else {}))


def remember_only(root: ExecutionRoot, compiled: Collection[str]) -> None:
    """For the project's own command, when it comes from the cache with all of its steps."""
    root.workspace.database.put_fact(_FACT, {_CALLS: sorted(compiled)} if compiled else {})


def conclude(root: ExecutionRoot) -> tuple[str, ...]:
    """The architectures that the build has compiled for."""
    known = _known(root)
    steps = root.workspace.database.records if known else {}
    callers = (*steps, *([""] if root.request.command or root.request.backend else []))
    scopes = {*map(scope_of, steps), *(_CALLS + name for name in callers)} & known.keys()
    if root.request.cuda and not scopes:
        raise _missing(root)
    return in_order(name for scope in scopes for name in known[scope])


def in_order(compiled: Iterable[str]) -> tuple[str, ...]:
    def order(name: str) -> tuple[bool, int, str]:
        return not name.startswith("sm_"), int(re.sub(r"\D", "", name) or 0), name

    return tuple(sorted(set(compiled), key=order))


def _known(root: ExecutionRoot) -> Any:
    return root.workspace.database.fact(_FACT, {})


def _missing(root: ExecutionRoot) -> OrchError:
    return OrchError(
        f"{root.request.config} is a CUDA config, but the build has no CUDA compile",
        "The project may have switched CUDA off by itself, or downloaded a released wheel in place of "
        "building: see its words in `orch logs`. "
        "If it has no kernels, use a config that does not extend gpu-linux.",
    )
