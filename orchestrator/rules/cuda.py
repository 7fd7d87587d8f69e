"""Whether a build compiles CUDA at all, and for which architectures."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from orchestrator.context import Context
from orchestrator.errors import OrchError
from orchestrator.rules.manifest import Manifest
from orchestrator.workspace.database import scope_of

_FACT = "cuda"  # A nested build that is current is not read again, so each manifest's answer is kept.
_ARCHITECTURE = re.compile(r"(?:^|[ ;])(?:-arch|--gpu-architecture)[= ;]+([\w-]+)")
_CODE = re.compile(r"(?:^|[ ;,=])(?:-code|--gpu-code|code)[= ;]+\W*((?:(?:sm|compute|lto)_\w+,?)+)")


def architectures(flags: str) -> tuple[str, ...]:
    """What nvcc makes of these flags: machine code as sm_80, and PTX as compute_80."""
    codes = [name for listed in _CODE.findall(flags) for name in listed.split(",") if name]
    if not re.search(r"-code[= ;]+\W*(sm|compute|lto)_", flags):
        for name in _ARCHITECTURE.findall(flags):
            codes += [name, name.replace("sm_", "compute_")]
    return tuple(dict.fromkeys(codes)) or ("default",)


@lru_cache(maxsize=2)
def has_cuda(manifest: Manifest) -> bool:
    return any(
        "cuda_compile" in step.rule.lower() or any(path.endswith(".cu") for path in step.inputs)
        for step in manifest.by_name.values()
    )


def require_in(context: Context, manifest: Manifest) -> None:
    """For the project's own manifest, before hours are spent. Its CUDA may still lie in a nested build."""
    if context.request.cuda and not has_cuda(manifest) and not manifest.may_nest():
        raise _missing(context)


def remember(context: Context, manifest: Manifest, compiled: Iterable[Iterable[str]]) -> None:
    known, found = _known(context), sorted(set().union(*compiled))
    known.pop(manifest.scope, None)
    if found or has_cuda(manifest):
        known[manifest.scope] = found
    context.workspace.database.put_fact(_FACT, known)


def conclude(context: Context) -> None:
    known = _known(context)
    scopes = set(map(scope_of, context.workspace.database.records)) & known.keys() if known else set()
    if context.request.cuda and not scopes:
        raise _missing(context)
    report(context, (name for scope in scopes for name in known[scope]))


def report(context: Context, compiled: Iterable[str]) -> None:
    def order(name: str) -> tuple[bool, int, str]:
        return not name.startswith("sm_"), int(re.sub(r"\D", "", name) or 0), name

    context.recorder.architectures = tuple(sorted(set(compiled), key=order))


def _known(context: Context) -> Any:
    return context.workspace.database.fact(_FACT, {})


def _missing(context: Context) -> OrchError:
    return OrchError(
        f"{context.request.config} is a CUDA config, but the build has no CUDA compile",
        "The project may have switched CUDA off by itself, or downloaded a released wheel in place of "
        "building: see its words in `orch logs`. "
        "If it has no kernels, use a config that does not extend gpu-linux.",
    )
