"""The builds and compiles that a command asks for. Its result stands for all that they read and wrote."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orchestrator.action.key import Key
from orchestrator.action.model import Action, Result, Status, Volatile
from orchestrator.action.observations import Fact
from orchestrator.action.reads import split
from orchestrator.errors import OrchError
from orchestrator.executors.shims.shim_server import Call
from orchestrator.sandbox import symptoms
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.read_sets import PathGroup
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.execution_root import ExecutionRoot


class CompileCommand(NamedTuple):
    folder: str
    source: str
    output: str
    command: str


@dataclass
class StepReads:
    """What some steps have relied on."""

    paths: set[str] = field(default_factory=set)  # whose content counts, beside their reads
    is_volatile: bool = False
    _traced: set[PathGroup] = field(default_factory=set)
    _compiled: dict[tuple[str, ...], set[PathGroup]] = field(default_factory=lambda: defaultdict(set))

    def add(self, action: Action, key: Key, is_volatile: bool) -> None:
        compiled, traced = split(key.reads)
        self.paths.update(action.inputs, action.named, action.toolchain.tools if action.toolchain else ())
        self.paths.update(each.path for each in key.observed.found)
        self._compiled[action.search].update(compiled.groups)
        self._traced.update(traced)
        self.is_volatile |= is_volatile

    def as_reads(self, root: ExecutionRoot) -> set[str]:
        """A compile's searches become the names in each folder that it could have searched."""
        headers = {
            search: set[str]().union(*[group.paths for group in groups])
            for search, groups in self._compiled.items()
        }
        folders = root.workspace.observer.folders_searched(root.files, headers)
        reads = {f"content:{path}" for path in self.paths.union(*headers.values())}
        return reads.union(
            (f"{Fact.NAMES}:{folder}" for folder in folders), *[group.paths for group in self._traced]
        )


@dataclass
class Children:
    """Those of one attempt."""

    parent: int  # the attempt, which lends them its slot
    restore: Callable[[Sequence[str]], Awaitable[None]] | None = None  # is told the steps that a call wants
    folders: set[str] = field(default_factory=set)
    scopes: set[str] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)
    built: StepReads = field(default_factory=StepReads)  # by the steps of its manifests
    called: StepReads = field(
        default_factory=StepReads
    )  # by its calls of compilers, and to read those manifests
    own_reads: set[str] = field(default_factory=set)  # all but those of `built`
    ninja_calls: list[Call] = field(default_factory=list)
    install_calls: list[tuple[str, Sequence[str]]] = field(default_factory=list)  # CMake's: folder and words
    compiles: list[CompileCommand] = field(default_factory=list)  # that it has asked a compiler for
    architectures: set[str] = field(default_factory=set)  # of its calls of nvcc
    answered: list[str] = field(default_factory=list)  # what its calls of git and of probes relied on
    nested_architectures: set[str] = field(default_factory=set)
    has_compile_error: bool = False  # It may have expected that, as a probe does.
    failure: OrchError | None = None

    @property
    def is_volatile(self) -> bool:
        return self.built.is_volatile or self.called.is_volatile

    async def joined(self, root: ExecutionRoot, name: str, result: Result) -> Result:
        """The result of the step of that name, with theirs."""
        if result.failed and self.failure:
            reason = f"in its nested build, {self.failure.cause}"
            return replace(result, status=Status.FAILED, reason=reason, final=True)
        if result.failed and self.has_compile_error and symptoms.blames_source(result.output):
            return replace(result, final=True)
        if self.answered:
            result = replace(result, observed={*result.observed, *self.answered})
        self.own_reads.update(result.observed)
        if not (result.succeeded and (self.folders or self.steps)):
            return replace(result, volatile=result.volatile or (Volatile.CHILD if self.is_volatile else None))
        records, entries = root.workspace.database.records, root.workspace.index.entries
        inner = (path for step in sorted(self.steps & records.keys()) for path in records[step].written)
        written = list(dict.fromkeys(path for path in (*result.changed.written, *inner) if path in entries))
        called = await in_thread(self.called.as_reads, root)
        self.own_reads |= called
        return replace(
            result,
            observed=[*result.observed, *called, *await in_thread(self.built.as_reads, root)],
            changed=replace(result.changed, written=written),
            children=tuple(sorted(self.scopes - {"", scope_of(name)})),
            volatile=result.volatile or (Volatile.CHILD if self.is_volatile or self.failure else None),
        )
