"""The action key: the one answer to "is it current?" and "is it cached?"."""

import posixpath
import re
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import repeat

from orchestrator.action.observations import Contents, Fact, Observation, Observed
from orchestrator.context import Context
from orchestrator.engine.facts import Action, Command, Variables
from orchestrator.engine.rewind import Rewind
from orchestrator.rules.libraries import libraries
from orchestrator.rules.plan import Plan
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace.index import basename

GIT = "src/.git"  # As a step's read, it stands for the state of every repository.
BUT_FOR_CODE = "//"  # After a folder in a step's reads: the text of its sources and headers does not count.
_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".hxx", ".cuh")
# These differ between users, and reach a compiler through its command line, its fingerprint or not at all.
_NOT_FOR_COMPILERS = re.compile(
    r"PATH|CC|CXX|CUDACXX|(C|CXX|CPP|CUDA|LD|ASM|F|MAKE)FLAGS|VIRTUAL_ENV|CONDA_PREFIX|(?i:\w+_proxy)|MAX_JOBS|"
    r"(PYTHON|NINJA|CMAKE_|SKBUILD_|_?PIP_|_PYPROJECT_)\w*|SSL_CERT_\w+|\w+_CA_BUNDLE|GIT_SSL_CAINFO"
)
_OPTION = re.compile(r"(USE|BUILD|WITH)_\w+|TORCH_CUDA_ARCH_LIST")


@dataclass
class SettledOutputs:
    """What settled steps leave for the keys of later ones."""

    stamps: dict[str, str] = field(default_factory=dict)
    # Outputs whose bytes do not say what they mean, and their keys.
    stands_for: dict[str, str] = field(default_factory=dict)

    def forget(self, outputs: Iterable[str]) -> None:
        for path in outputs:
            self.stamps.pop(path, None)
            self.stands_for.pop(path, None)


class Keys:
    def __init__(self, context: Context, rewind: Rewind, settled_outputs: SettledOutputs) -> None:
        self._context = context
        self._rewind = rewind
        self._workspace = context.workspace
        self._index = context.workspace.index
        self._files = context.files
        self._observer = context.workspace.observer
        variables = context.environment.variables
        self._whole_environment = Variables(variables, context.environment.packages)
        own = {name: value for name, value in variables.items() if not _NOT_FOR_COMPILERS.fullmatch(name)}
        self._wrapper_environment = Variables(own)
        withheld = context.environment.for_scripts
        # No compiler reads a project's options, though a script around one might.
        self.compiler_environment = Variables(
            {name: own[name] for name in own if not (_OPTION.fullmatch(name) or name in withheld)}
        )
        self._once = secrets.token_hex(16)  # stands for what no key can
        self._stamps = settled_outputs.stamps
        self._stands_for = settled_outputs.stands_for
        self._uploaded_folders: dict[str, str] = {}

    def command(self, plan: Plan) -> Command:
        words = (plan.folder, *plan.argv)
        if plan.argv[0] == "/bin/sh":
            words += (plan.step.rspfile_content, *(plan.compile.argv if plan.compile else ()))
        files = [(path, self._stands_for.get(path) or self._content(path, True)) for path in plan.inputs]
        files += [(path, self._stands_for.get(path) or self._content(path, False)) for path in plan.named]
        for_tools = self._wrapper_environment if plan.uncacheable else self.compiler_environment
        return Command(
            words,
            plan.toolchain,
            for_tools if plan.pure else self._whole_environment,
            files,
            # A step with side effects reruns whenever ninja would rerun it.
            [] if plan.pure else [(path, self._stamp(path)) for path in plan.inputs],
        )

    async def prepared_action(self, plan: Plan, reads: ReadSet, command: Command | None = None) -> Action:
        """`action`, for reads that may be new to this workspace. Other work goes on meanwhile."""
        position = self._index.position
        if plan.source:
            await self._observer.prepare(self._files, reads, plan.header_search)
        return self.action(plan, reads, command if position == self._index.position else None)

    def action(self, plan: Plan, reads: ReadSet, command: Command | None = None) -> Action:
        """The key for the workspace as it is now, given which files the step reads."""
        if plan.source:
            # Only the steps of the project's own manifest can stand unchecked.
            observed = self._observer.observe(self._files, reads, plan.header_search, self._context.depth > 0)
            if plan.compile and plan.compile.reads_profiles and not observed.volatile:
                observed = replace(observed, volatile="reads a folder of profiles")
        else:
            found = libraries(self._files, plan, reads) if plan.link else []
            observed = Observed(
                [
                    Contents(each, [self._read_content(plan, path) for path in each.paths])
                    for each in reads.groups
                ],
                [Observation(path, Fact.PRESENT) for path in found],
                newest=max(
                    map(self._index.mtimes.get, self._files.places(list(reads)), repeat(0)), default=0
                ),
            )
        return Action(command or self.command(plan), reads, observed)

    def is_affected(self, plan: Plan, action: Action, changed: Collection[str]) -> bool:
        """Whether changes to these paths of the workspace could have reached a step while it ran."""
        if plan.source and changed:  # Most are other compiles' objects.
            own, index = set(self._files.places((*plan.inputs, *plan.named))), self._index
            changed = [
                path
                for path in changed
                if self._observer.rests_on(path)
                or path in own
                or path not in index.entries
                or path in index.symlinks
            ]
        if not changed:
            return False
        files = self._files
        paths = list({*plan.inputs, *(plan.named if plan.source else ()), *action.observed.paths()})
        places = set(files.places(paths))
        gone = [path for path in changed if path not in self._index.entries]
        folders = tuple(f"{path}/" for path in gone)
        return (
            not places.isdisjoint(changed)
            or (bool(gone) and any(place.startswith(folders) for place in places))
            or not all(map(set(map(basename, gone)).isdisjoint, action.observed.names))
            or (
                any(map(self._index.is_public_symlink, changed))
                and any(
                    files.resolve(path) != posixpath.normpath(path)
                    for path in paths
                    if path.startswith(files.root)
                )
            )
        )

    def settle(self, plan: Plan, action: Action) -> None:
        """Note what a pure step's outputs stand for in the keys of later steps.

        Its stamp changes whenever ninja would have rebuilt it, even where Orch had no need to.
        """
        if plan.pure:
            stamp = digest_text(action.key, str(action.observed.newest), *map(self._stamp, plan.inputs))
            # Under LTO it is the link that reads an embedded file, and a thin archive holds only names.
            refers = action.observed.embeds or bool(
                plan.link and (plan.link.thin or not self._stands_for.keys().isdisjoint(plan.inputs))
            )
            for path in plan.outputs:
                self._stamps[path] = stamp
                if refers and not (plan.link and plan.link.driver):
                    self._stands_for[path] = self._once if action.observed.volatile else action.key
                # A precompiled header's bytes vary from run to run, and its users list none of its sources.
                if path.endswith((".gch", ".pch")) and not action.observed.volatile:
                    self._stands_for[path] = action.key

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
        """A source folder stands for the user's files in it, and a listed folder for its names."""
        folder = self._files.locate(path)
        uploaded = self._workspace.uploaded
        if folder == GIT:
            return self._context.git_state
        if path.endswith("/.") and not plan.pure:
            return digest_text(*self._rewind.listed_by(plan, folder))
        if uploaded.get(folder) != FOLDER:
            return _describe(
                "",
                self._rewind.seen_by(plan, folder) if folder and not plan.pure else self._files.entry(path),
            )
        if path.endswith(BUT_FOR_CODE):
            names = filter(uploaded.__contains__, self._index.below(folder))
            return digest_text(*(_outline(name, uploaded[name]) for name in names))
        if folder not in self._uploaded_folders:
            below = [
                _describe(name, uploaded[name]) for name in self._index.below(folder) if name in uploaded
            ]
            self._uploaded_folders[folder] = digest_text(*below)
        return self._uploaded_folders[folder]


def _outline(name: str, entry: Entry) -> str:
    is_code = entry.is_file and entry.size and name.endswith(_CODE)
    return f"{name} {entry.kind}" if is_code else _describe(name, entry)


def _describe(name: str, entry: Entry | None) -> str:
    return f"{name} {entry.kind} {entry.content}" if entry else ""
