"""The steps that are known to be current with no check, since nothing that their key looks at has changed."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import filterfalse

from orchestrator.execute.files import Files
from orchestrator.graph.model import Step
from orchestrator.observe.accounts import Line
from orchestrator.stages.keys.facts import Action
from orchestrator.stages.keys.key import Lore
from orchestrator.stages.keys.libraries import library_names
from orchestrator.stages.manifest import Manifest
from orchestrator.stages.plan import Plan
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.index import Index, basename
from orchestrator.workspace.watchlist import Watchlist


class Standing:
    """Holds for one manifest, one request but for its files, and one state of the machine around it."""

    def __init__(self, index: Index, manifest: Manifest, closure: Sequence[Step]) -> None:
        self.manifest = manifest
        self.closure = closure
        self.lore = Lore()
        self.texts: set[str] = set()  # the files that any plan was made from, such as response files
        self.toolchains: dict[str, str] = {}
        self.architectures: dict[int, tuple[str, ...]] = {}
        self.lines: dict[str, Line] = {}  # of the steps that have stood, by name
        self.wanted = {step.index for step in closure}
        self.pure: set[int] = set()
        self._index = index
        self._watchlist = Watchlist(index)
        self._doubted = set(self.wanted)

    def holds(self, step: int) -> bool:
        return step in self.wanted and step not in self.doubted()

    def doubted(self) -> set[int]:
        """The wanted steps that need a check."""
        changed = self._watchlist.news()
        if changed is None or not self.texts.isdisjoint(changed):
            self.doubt_all()
        elif changed:
            self.touch(changed)
        return self._doubted

    def awake(self) -> set[int]:
        """The doubted steps, and all that wait for one."""
        if self.doubted() == self.wanted:
            return set(self.wanted)
        found, pending = set(self._doubted), list(self._doubted)
        while pending:
            fresh = [step for step in self._followers[pending.pop()] if step not in found]
            found.update(fresh)
            pending += fresh
        return found

    def doubt_all(self) -> None:
        self._doubted.update(self.wanted)

    def touch(self, places: Iterable[str]) -> None:
        self._doubted |= self._watchlist.watchers(places)

    def settle(self, files: Files, plan: Plan, action: Action, line: Line, written: Sequence[str]) -> None:
        """The step is current now, and stays so until something that it stands on changes."""
        step, entries = plan.step.index, self._index.entries
        if step not in self.wanted:
            return
        tools = plan.toolchain.tools if plan.toolchain else ()
        reads = () if plan.source else list(action.observed.paths())
        listed = set() if plan.pure else {path for path in reads if path.endswith("/.")}
        paths = (*plan.inputs, *plan.named, *tools, *filterfalse(listed.__contains__, reads))
        watched = {files.locate(path) for path in paths if path.startswith(files.root)}
        watched.update([f"{place}/" for place in watched if entries.get(place) == FOLDER])
        watched.update(
            written, map(files.locate, plan.outputs), (f"{files.locate(path)}/." for path in listed)
        )
        if plan.source:
            watched.add(basename(plan.source))
        elif plan.link:
            watched.update(library_names(plan, action.reads))
        watched.discard("")
        self.doubted().discard(step)
        self._watchlist.add(step, watched, action.observed.names)
        self.lines[plan.name] = Line(line.step, line.stage, line.output, line.cuda, "current")
        (self.pure.add if plan.pure else self.pure.discard)(step)

    @cached_property
    def _followers(self) -> dict[int, list[int]]:
        followers: dict[int, list[int]] = {step: [] for step in self.wanted}
        for step in followers:
            for need in self.manifest.needs[step]:
                followers[need].append(step)
        return followers
