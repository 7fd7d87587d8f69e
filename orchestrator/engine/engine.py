"""What it takes to run steps in one execution root."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from orchestrator.engine.incremental_state import IncrementalStates
from orchestrator.engine.sharing import Sharing
from orchestrator.engine.work import RunGraph
from orchestrator.executors.executor import Executor
from orchestrator.executors.workers import Workers
from orchestrator.observe.recorder import Recorder
from orchestrator.rules.manifest import Manifest, Manifests
from orchestrator.rules.plan import Plan
from orchestrator.rules.toolchains import Probed
from orchestrator.store.actions import ActionCache
from orchestrator.store.costs import Costs
from orchestrator.workspace.execution_root import ExecutionRoot


@dataclass(frozen=True)
class Caches:
    """What a coordinator's builds share. The first two are on disk."""

    actions: ActionCache
    costs: Costs
    toolchains: Probed = field(default_factory=dict)
    manifests: Manifests = field(default_factory=Manifests)
    plans: WeakKeyDictionary[Manifest, dict[int, Plan]] = field(default_factory=WeakKeyDictionary)
    incremental: IncrementalStates = field(default_factory=IncrementalStates)


@dataclass(frozen=True)
class Engine:
    """A nested build has its own, which differs in its root."""

    root: ExecutionRoot
    recorder: Recorder
    caches: Caches
    fleet: Workers
    run_graph: RunGraph
    executor_for: Callable[[ExecutionRoot], Executor]
    sharing: Sharing

    @cached_property
    def executor(self) -> Executor:
        return self.executor_for(self.root)
