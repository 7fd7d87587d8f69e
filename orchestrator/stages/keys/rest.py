"""Carries the steps' standing from one build of a workspace to the next."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from orchestrator.execute.threads import in_thread
from orchestrator.stages import configure
from orchestrator.stages.context import Context
from orchestrator.stages.keys.key import GIT
from orchestrator.stages.keys.standing import Standing
from orchestrator.stages.manifest import Manifest
from orchestrator.store.tree import Entry
from orchestrator.wire.messages import Source
from orchestrator.workspace.workspace import Workspace


@dataclass(frozen=True)
class Rest:
    standing: Standing
    state: tuple[object, ...]
    git_state: str
    outside: dict[str, Entry | None]  # also what was looked for and not found


_rests: WeakKeyDictionary[Workspace, Rest] = WeakKeyDictionary()


async def resume(context: Context, manifest: Manifest) -> Rest:
    """Where anything but the workspace's files has changed, no step stands. Nor does any in an audit."""
    rest, state, request = _rests.pop(context.workspace, None), _state(context, manifest), context.request
    if (
        rest
        and rest.state == state
        and not request.audit
        and await in_thread(
            lambda: all(context.files.entry(path) == seen for path, seen in rest.outside.items())
        )
    ):
        rest.standing.touch([GIT] * (rest.git_state != context.git_state))
        return replace(rest, git_state=context.git_state)
    # The install step is Orch's own, after the build: the project's would write outside the workspace.
    targets = [("all" if name == "install" else name) for name in request.targets]
    closure = manifest.closure(targets)
    return Rest(Standing(context.workspace.index, manifest, closure), state, context.git_state, {})


def remember(context: Context, rest: Rest) -> None:
    """Also after a failure: the next submit is likely to mend just that."""
    if (outside := context.files.seen_outside()) is not None:
        _rests[context.workspace] = replace(rest, outside=outside)


def _state(context: Context, manifest: Manifest) -> tuple[object, ...]:
    request = context.request
    asked = replace(request, nonce="", clean=False, out="", source=Source(""))
    devices = {name for worker in context.fleet.workers() for name in worker.architectures}  # for `native`
    return manifest, configure.last_key(context), asked, context.actions.evictions, devices
