"""Which of a build's results may leave the cluster, in the file of `orch cache export`.

None may that was given a credential or read an untracked file, or that follows from such a one. A step
follows from the steps whose files it reads, from the command that asked for it, and from configure.
"""

from collections.abc import Iterable, Mapping

from orchestrator.action.key import Key
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed
from orchestrator.sandbox.files import Files
from orchestrator.wire.mask import holder_of_credential
from orchestrator.wire.messages import BuildRequest, Source
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.workspace import FRESH_TREE, Workspace

_FACT = "private steps"
_TAKES_CONTENT = (Fact.CONTENT, Fact.TREE, Fact.APPEND)
_UNKNOWN = "it is not known what its workspace's steps read"


class Exportable:
    """For one build. Steps that stay current are not looked at again, so the workspace keeps the verdicts."""

    def __init__(self, request: BuildRequest, workspace: Workspace, files: Files) -> None:
        self._workspace = workspace
        self._files = files
        self._why_none = _why_none(request)
        self._untracked = _untracked(request.source)
        stored, records = workspace.database.fact(_FACT), workspace.database.records
        old = dict.fromkeys([FRESH_TREE, *records] if workspace.index.owners and not stored else (), _UNKNOWN)
        # By step, why it is private. Only a command can have children, or write where no index looks.
        self._pure, self._commands = (
            {step: str(why) for step, why in each.items() if step == FRESH_TREE or step in records}
            for each in stored or ({}, old)
        )
        workspace.database.put_fact(_FACT, [{}, {}] if self._is_plain else None)  # for a build that is killed
        self._groups: dict[str, str] = {}  # verdicts on groups of reads
        self._used: dict[str, str] = {}  # the keys of results, with their steps
        self._is_built = False
        self._later: set[str] = set()  # keys and steps after the build stage, whose inputs no reads show

    @property
    def why_not(self) -> str:
        """The first reason for which a result of this workspace is left out."""
        if why := self._why_none or next(iter((self._commands | self._pure).values()), ""):
            return why
        name = min(self._untracked, default="").removeprefix("src/") if self._later else ""
        return name and f"packing, verifying or a test may have read {name}, which git does not track"

    def judge(self, step: str, key: Key, overwritten: Mapping[str, str], is_pure: bool) -> None:
        """It has run, or hit. `overwritten` has the last writers of the files that it may have edited."""
        if self._is_plain:
            return
        why = self._why_private(path for path, _ in key.command.files)
        for place, writer in overwritten.items():
            why = why or self._why_written(place, writer)
        for group in key.reads.groups:
            if group.digest not in self._groups:
                self._groups[group.digest] = self._why_private(_contents_in(group.paths))
            why = why or self._groups[group.digest]
        self._set(step, why, is_pure)

    def judge_fresh_tree(self, reads: Iterable[str], is_whole: bool) -> None:
        """Configure, or the project's own command. Unless `is_whole`, it has gone on from its last run."""
        why = "" if self._is_plain else self._why_private(_contents_in(reads))
        if why or is_whole:
            self._set(FRESH_TREE, why, False)

    def used(self, key: str, step: str = "") -> None:
        """A result was stored, or hit. Only a step that `judge` is told of gives its name."""
        self._used[key] = step
        self.ran(key)

    def ran(self, step: str) -> None:
        if self._is_built:
            self._later.add(step)

    def note_built(self) -> None:
        """Every command that could have had children has been judged."""
        self._is_built = True

    def allows(self, step: str, is_judged: bool, key: str = "") -> bool:
        if self._why_none or FRESH_TREE in self._commands:
            return False
        if self._is_plain or is_judged:
            return step not in self._pure and step not in self._commands
        return self._is_built and not self._commands and self._later.isdisjoint((step, key))

    def conclude(self) -> list[str]:
        """The keys that may be exported."""
        self._workspace.database.put_fact(_FACT, [self._pure, self._commands])
        return [key for key, step in self._used.items() if self.allows(step, bool(step), key)]

    @property
    def _is_plain(self) -> bool:
        return not (self._untracked or self._pure or self._commands)

    def _set(self, step: str, why: str, is_pure: bool) -> None:
        before = self._commands.pop(step, "") or self._pure.pop(step, "")
        if why:
            (self._pure if is_pure else self._commands)[step] = why
        if why != before or (why and not is_pure):  # A command may have written other files this time.
            self._groups.clear()

    def _why_private(self, paths: Iterable[str]) -> str:
        paths, index, own = list(paths), self._workspace.index, f"{self._files.root}/"
        for path, place in zip(paths, self._files.places(paths), strict=True):
            if why := place and self._why_written(place, index.writer(place)):
                return why
            if self._commands and path.startswith((f"{own}home/", f"{own}python/")):
                return next(iter(self._commands.values()))
        return ""

    def _why_written(self, place: str, writer: str) -> str:
        if why := self._pure.get(writer) or self._commands.get(writer):
            return why
        if self._commands and scope_of(writer):
            return next(iter(self._commands.values()))
        name = place in self._workspace.uploaded and self._untracked_at(place)
        return f"a step read {name}, which git does not track" if name else ""

    def _untracked_at(self, place: str) -> str:
        """A folder is read by moving it."""
        above = place
        while above and above not in self._untracked:
            above = above.rpartition("/")[0]
        if not above and not self._workspace.uploaded[place].content:
            above = next((each for each in self._untracked if each.startswith(f"{place}/")), "")
        return place.removeprefix("src/") if above else ""


def _why_none(request: BuildRequest) -> str:
    if holder := holder_of_credential(request):
        return f"its build was given a credential, in {holder}"
    name = request.source.untracked_settings
    return name and f"its settings come from {name}, which git does not track"


def _untracked(source: Source) -> set[str]:
    """Places. Outside a repository no file is told from another."""
    if not (source.untracked and any(not each.path for each in source.repositories)):
        return set()
    return {f"src/{path}" for path in source.untracked_paths} or {"src"}


def _contents_in(reads: Iterable[str]) -> list[str]:
    return [path for fact, path in parsed(reads) if fact in _TAKES_CONTENT]
