"""Remembers which steps are clean, from one build of a workspace to the next and across a restart."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.rules.manifest import Manifest
from orchestrator.sandbox.files import Seen
from orchestrator.sandbox.threads import in_thread
from orchestrator.store import pickles
from orchestrator.store.digests import digest_text
from orchestrator.wire.messages import Source
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import GIT_PLACE
from orchestrator.workspace.workspace import Workspace

_FILE = "clean-steps"
# The fields of a request that make no difference to a manifest's steps.
_OF_NO_STEP: dict[str, Any] = {
    **dict.fromkeys(("nonce", "out", "goal", "program", "user"), ""),
    **dict.fromkeys(("clean", "keep_going", "verbose", "attached"), False),
    **dict.fromkeys(("verify", "test"), None),
    "source": Source(""),
    "timeout": 0.0,
}


@dataclass(frozen=True)
class IncrementalState:
    clean_steps: CleanSteps
    holds_for: str
    git_state: str
    outside: Seen = field(default_factory=Seen)


class IncrementalStates:
    def __init__(self, code: str = "") -> None:
        """`code` is the digest of Orch's own."""
        self._code = code
        self._states: WeakKeyDictionary[Workspace, IncrementalState] = WeakKeyDictionary()

    def start(
        self, root: ExecutionRoot, manifest: Manifest, targets: Sequence[str], *others: object
    ) -> IncrementalState:
        """Every step is dirty."""
        holds_for = _holds_for(root, manifest, targets, others)
        return IncrementalState(_all_dirty(root, manifest, targets), holds_for, root.git_state)

    async def resume(
        self, root: ExecutionRoot, manifest: Manifest, targets: Sequence[str], *others: object
    ) -> IncrementalState:
        """Every step is dirty in an audit, or if the request, the machine or one of `others` differs."""
        holds_for = _holds_for(root, manifest, targets, others)
        last = self._states.pop(root.workspace, None) or await in_thread(
            self._load, root, manifest, targets, holds_for
        )
        if (
            last
            and (last.holds_for, last.clean_steps.manifest) == (holds_for, manifest)
            and not root.request.audit
            and await in_thread(root.files.agrees_with, last.outside)
        ):
            if last.git_state != root.git_state:
                last.clean_steps.touch([GIT_PLACE])
            return replace(last, git_state=root.git_state)
        return self.start(root, manifest, targets, *others)

    def remember(self, root: ExecutionRoot, state: IncrementalState) -> None:
        """Also after a failure: the next submit is likely to mend just that."""
        if (outside := root.files.seen_outside()) is not None:
            self._states[root.workspace] = replace(state, outside=outside)

    def store(self, workspace: Workspace) -> None:
        """For the next process. It holds until the workspace is saved again."""
        if state := self._states.get(workspace):
            key = digest_text(self._code, str(workspace.database.fact("saved")), state.holds_for)
            data = pickles.dump(key, (state.clean_steps.stored(), state.git_state, state.outside))
            (workspace.folder / _FILE).write_bytes(data)

    def _load(
        self, root: ExecutionRoot, manifest: Manifest, targets: Sequence[str], holds_for: str
    ) -> IncrementalState | None:
        workspace = root.workspace
        opening, workspace.opening = workspace.opening, None
        key = digest_text(self._code, str(opening and opening[0]), holds_for)
        if not (opening and (found := pickles.load(workspace.folder / _FILE, key))):
            return None
        stored, git_state, outside = found
        clean_steps = _all_dirty(root, manifest, targets)
        clean_steps.restore(stored, opening[1])
        return IncrementalState(clean_steps, holds_for, git_state, outside)


def _holds_for(root: ExecutionRoot, manifest: Manifest, targets: Sequence[str], others: object) -> str:
    request = replace(root.request, **_OF_NO_STEP)
    return digest_text(manifest.digest, root.path, root.sandbox.hardware, repr((request, [*targets], others)))


def _all_dirty(root: ExecutionRoot, manifest: Manifest, targets: Sequence[str]) -> CleanSteps:
    return CleanSteps(root.workspace.index, manifest, manifest.closure(targets))
