"""The action key: the one answer to "is it current?" and "is it cached?"."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from orchestrator.stages.context import Context
from orchestrator.stages.lookups import Searcher
from orchestrator.stages.plan import Plan
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.index import basename

FORMAT = "orch action 1"
GIT = "src/.git"  # As a step's read, it stands for the state of every repository.
# These differ between users, and reach a compiler through its command line, its fingerprint or not at all.
_NOT_FOR_COMPILERS = re.compile(
    r"PATH|CC|CXX|CUDACXX|(C|CXX|CPP|CUDA|LD|ASM|F)FLAGS|VIRTUAL_ENV|CONDA_PREFIX|PYTHONUSERBASE|(?i:\w+_proxy)"
)


@dataclass(frozen=True)
class Action:
    command: str  # the part of the key that is known before the step has ever run
    key: str
    volatile: str  # why no result may be reused, if so
    paths: tuple[str, ...]  # the files that it stands on, beside the declared inputs
    names: set[str]  # for a compile: the base names of files whose absence counts too
    newest: int  # the latest mtime among the workspace's files that it read


class Keys:
    def __init__(self, context: Context, seen_by: Callable[[Plan, str], Entry | None]) -> None:
        """`seen_by` gives a file of the workspace as a step sees it, before later steps edit it."""
        self._context = context
        self._seen_by = seen_by
        self._workspace = context.workspace
        self._index = context.workspace.index
        self._files = context.files
        self.searcher = Searcher(context.files, self._index)
        variables = [f"{name}={value}" for name, value in sorted(context.environment.variables.items())]
        self._whole_environment = digest_text(*variables, context.environment.packages)
        self.compiler_environment = digest_text(
            *(pair for pair in variables if not _NOT_FOR_COMPILERS.fullmatch(pair.partition("=")[0]))
        )
        self._stamps: dict[str, str] = {}
        self._precompiled: dict[str, str] = {}
        self._uploaded_folders: dict[str, str] = {}

    def command(self, plan: Plan) -> str:
        parts = [FORMAT, plan.folder, *plan.argv, "", plan.toolchain.fingerprint if plan.toolchain else ""]
        parts.append(self.compiler_environment if plan.source else self._whole_environment)
        if plan.argv[0] == "/bin/sh":
            parts += [plan.step.rspfile_content, *(plan.compile.argv if plan.compile else ())]
        for path in (*plan.inputs, *(plan.compile.named if plan.compile else ())):
            parts += [path, self._precompiled.get(path) or self._content(path, path in plan.inputs)]
        if not plan.pure:  # A step with side effects reruns whenever ninja would rerun it.
            parts += map(self._stamp, plan.inputs)
        return digest_text(*parts)

    def action(self, plan: Plan, reads: Sequence[str], command: str = "") -> Action:
        """The key for the workspace as it is now, given which files the step reads."""
        command = command or self.command(plan)
        files, mtimes = self._files, self._index.mtimes
        if not plan.source:
            contents = [self._read_content(plan, path) for path in reads]
            newest = max((mtimes.get(files.locate(path), 0) for path in reads), default=0)
            return Action(command, digest_text(command, *reads, *contents), "", tuple(reads), set(), newest)
        digests = [files.digest(path) for path in reads]
        lookups = self.searcher.lookups(plan, [pair for pair in zip(reads, digests, strict=True) if pair[1]])
        named = plan.compile.named if plan.compile else ()
        inside = [files.locate(path) for path in reads if path.startswith(files.root)]
        return Action(
            command,
            digest_text(command, *reads, *digests, *lookups.facts),
            lookups.volatile
            or ("reads a folder of profiles" if plan.compile and plan.compile.reads_profiles else ""),
            (*reads, *named, *lookups.holders),
            lookups.names,
            max((mtimes.get(path, 0) for path in inside), default=0),
        )

    def is_affected(self, plan: Plan, action: Action, changed: Collection[str]) -> bool:
        """Whether changes to these paths of the workspace could have reached a step while it ran."""
        if not changed:
            return False
        paths = (path for path in (*plan.inputs, *action.paths) if path.startswith(self._files.root))
        gone = (path for path in changed if path not in self._index.entries)
        return any(self._files.locate(path) in changed for path in paths) or any(
            basename(path) in action.names for path in gone
        )

    def settle(self, plan: Plan, action: Action) -> None:
        """Note what a pure step's outputs stand for in the keys of later steps.

        Its stamp changes whenever ninja would have rebuilt it, even where Orch had no need to.
        """
        if plan.pure:
            stamp = digest_text(action.key, str(action.newest), *map(self._stamp, plan.inputs))
            for path in plan.outputs:
                self._stamps[path] = stamp
                # A precompiled header's bytes vary from run to run, and its users list none of its sources.
                if path.endswith((".gch", ".pch")) and not action.volatile:
                    self._precompiled[path] = action.key

    def _stamp(self, path: str) -> str:
        return self._stamps.get(path) or str(self._index.mtimes.get(self._files.locate(path), 0))

    def _content(self, path: str, whole_folder: bool) -> str:
        entry = self._files.entry(path)
        if entry == FOLDER and whole_folder and (folder := self._files.locate(path)) and "/" in folder:
            return digest_text(
                *(_describe(below, self._index.entries[below]) for below in self._index.below(folder))
            )
        return _describe("", entry)

    def _read_content(self, plan: Plan, path: str) -> str:
        """A source folder stands for the user's files in it or, if it was only listed, for their names."""
        folder = self._files.locate(path)
        uploaded = self._workspace.uploaded
        if folder == GIT:
            return self._context.git_state
        if path.endswith("/.") and not plan.pure:
            return digest_text(*sorted(name for name in self._index.children(folder) if name in uploaded))
        if uploaded.get(folder) != FOLDER:
            return _describe(
                "", self._seen_by(plan, folder) if folder and not plan.pure else self._files.entry(path)
            )
        if folder not in self._uploaded_folders:
            below = [
                _describe(name, uploaded[name]) for name in self._index.below(folder) if name in uploaded
            ]
            self._uploaded_folders[folder] = digest_text(*below)
        return self._uploaded_folders[folder]


def _describe(name: str, entry: Entry | None) -> str:
    return f"{name} {entry.kind} {entry.content}" if entry else ""
