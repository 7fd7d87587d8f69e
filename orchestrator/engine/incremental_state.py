"""Remembers which steps are clean, from one build of a workspace to the next."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.files import Seen
from orchestrator.sandbox.threads import in_thread
from orchestrator.wire.messages import Source
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import GIT_PLACE
from orchestrator.workspace.workspace import Workspace


@dataclass(frozen=True)
class IncrementalState:
    clean_steps: CleanSteps
    holds_for: tuple[object, ...]
    git_state: str
    outside: Seen = field(default_factory=Seen)


class IncrementalStates:
    def __init__(self) -> None:
        self._states: WeakKeyDictionary[Workspace, IncrementalState] = WeakKeyDictionary()

    async def resume(self, root: ExecutionRoot, manifest: Manifest, *others: Hashable) -> IncrementalState:
        """Every step is dirty in an audit, or if the request, the machine or one of `others` differs."""
        last, request = self._states.pop(root.workspace, None), root.request
        holds_for = (
            manifest,
            replace(request, nonce="", clean=False, out="", source=Source(""), verify=None),
            *others,
        )
        if (
            last
            and last.holds_for == holds_for
            and not request.audit
            and await in_thread(root.files.agrees_with, last.outside)
        ):
            if last.git_state != root.git_state:
                last.clean_steps.touch([GIT_PLACE])
            return replace(last, git_state=root.git_state)
        # The install step is Orch's own, after the build: the project's would write outside the workspace.
        targets = [("all" if name == "install" else name) for name in request.targets]
        clean_steps = CleanSteps(root.workspace.index, manifest, manifest.closure(targets))
        return IncrementalState(clean_steps, holds_for, root.git_state)

    def remember(self, root: ExecutionRoot, state: IncrementalState) -> None:
        """Also after a failure: the next submit is likely to mend just that."""
        if (outside := root.files.seen_outside()) is not None:
            self._states[root.workspace] = replace(state, outside=outside)
