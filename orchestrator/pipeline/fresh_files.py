"""What configure, or the project's own command, leaves in a fresh tree."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import Leavings
from orchestrator.engine.single import SingleAttempt
from orchestrator.pipeline.downloads import Downloads
from orchestrator.sandbox.threads import in_thread
from orchestrator.workspace import effects
from orchestrator.workspace.database import Record
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.fresh_tree import FreshTree
from orchestrator.workspace.index import CONFIGURE, is_private
from orchestrator.workspace.replay import Replay


class FreshFiles(Leavings):
    def __init__(self, engine: Engine, check_out_git: Callable[[bool], None], has_steps: bool) -> None:
        """With `has_steps`, the files of the steps that it asks for are part of it."""
        self._engine = engine
        self._workspace = engine.root.workspace
        self._check_out_git = check_out_git
        self._has_steps = has_steps

    def of(self, task: SingleAttempt, value: Any, started: int) -> Effects:
        """A file that is older than the run may still be new, and have kept the time of an earlier one."""
        workspace, index = self._workspace, self._workspace.index
        if self._has_steps:
            left = effects.in_workspace(workspace, {*index.owners, *workspace.configured}, workspace.created)
            left = {path: each._replace(owner=index.writer(path)) for path, each in left.items()}
        else:  # A step may have written over one of configure's files since.
            left = effects.in_workspace(workspace, workspace.configured, workspace.created)
            left = {path: each._replace(entry=workspace.configured[path]) for path, each in left.items()}
        return Effects(left, value=value)

    async def restore(self, left: Effects) -> Any:
        downloads = Downloads(self._engine.root, self._engine.caches.actions)
        await in_thread(self._restore, left, downloads)
        downloads.keep(complete=True)
        self._workspace.save()
        return left.value

    def _restore(self, left: Effects, downloads: Downloads) -> None:
        workspace = self._workspace
        replay = Replay(workspace, left)
        fresh_tree = FreshTree(workspace)
        if self._has_steps:
            workspace.forget_steps(list(workspace.database.records))
        self._check_out_git(True)
        replay.commit(CONFIGURE, lambda path: bool(left.files[path].owner) and is_private(path))
        written = defaultdict(list)
        for path, each in left.files.items():
            if each.owner:
                written[each.owner].append(path)
            elif each.entry or path in workspace.uploaded:
                workspace.configured[path] = each.entry
        for name, paths in written.items():  # With no key, they only tell whose the files are.
            workspace.database.put_record(name, Record("", "", "", tuple(paths), 0))
        downloads.restore()
        workspace.database.put_fact("configured", workspace.configured)
        (fresh_tree.discard if self._has_steps else fresh_tree.finish)()
