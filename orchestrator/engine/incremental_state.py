"""Remembers which steps are clean, from one build of a workspace to the next."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from orchestrator.context import Context
from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.engine.key import GIT
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import Entry
from orchestrator.wire.messages import Source
from orchestrator.workspace.workspace import Workspace


@dataclass(frozen=True)
class IncrementalState:
    clean_steps: CleanSteps
    state: tuple[object, ...]
    git_state: str
    outside: dict[str, Entry | None]  # also what was looked for and not found


_remembered: WeakKeyDictionary[Workspace, IncrementalState] = WeakKeyDictionary()


async def resume(context: Context, manifest: Manifest, configure_key: str) -> IncrementalState:
    """Every step is dirty in an audit, or if anything but the workspace's files has changed."""
    incremental, request = _remembered.pop(context.workspace, None), context.request
    state = _state(context, manifest, configure_key)
    if (
        incremental
        and incremental.state == state
        and not request.audit
        and await in_thread(
            lambda: all(context.files.entry(path) == seen for path, seen in incremental.outside.items())
        )
    ):
        incremental.clean_steps.touch([GIT] * (incremental.git_state != context.git_state))
        return replace(incremental, git_state=context.git_state)
    # The install step is Orch's own, after the build: the project's would write outside the workspace.
    targets = [("all" if name == "install" else name) for name in request.targets]
    closure = manifest.closure(targets)
    return IncrementalState(
        CleanSteps(context.workspace.index, manifest, closure), state, context.git_state, {}
    )


def remember(context: Context, incremental: IncrementalState) -> None:
    """Also after a failure: the next submit is likely to mend just that."""
    if (outside := context.files.seen_outside()) is not None:
        _remembered[context.workspace] = replace(incremental, outside=outside)


def _state(context: Context, manifest: Manifest, configure_key: str) -> tuple[object, ...]:
    request = context.request
    asked = replace(request, nonce="", clean=False, out="", source=Source(""))
    devices = {name for worker in context.fleet.workers() for name in worker.architectures}  # for `native`
    return manifest, configure_key, asked, context.actions.evictions, devices
