"""One attempt of a manifest's step: what it is given, and whether its result can be trusted."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from orchestrator.action.key import Key
from orchestrator.action.model import Mode, Result, Status
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed, split
from orchestrator.engine import split_link
from orchestrator.engine.children import Children
from orchestrator.engine.engine import Engine
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.program_calls import ProgramCalls
from orchestrator.executors.executor import Rewound, RunOptions
from orchestrator.executors.shims.shim_server import Answer, Call
from orchestrator.rules import cuda, portable
from orchestrator.rules.plan import Plan
from orchestrator.schedule.protocol import Start
from orchestrator.store.read_sets import NOTHING

RunNested = Callable[[Engine, Children, Call], Awaitable[Answer]]


class StepAttempt:
    def __init__(self, build: ManifestBuild, plan: Plan, mode: Mode, unchanged: bool) -> None:
        """`unchanged` says that it runs again although its key is that of its last run."""
        self._build = build
        self._root = build.engine.root
        self._plan = plan
        self._mode = mode
        self._unchanged = unchanged
        self._last_reads = build.up_to_date.last_reads(plan.name) or NOTHING
        self._rewound: Rewound | None = None
        self.children = Children(0)
        self.second_worker: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def run(self, start: Start, run_nested: RunNested) -> Result:
        build, root, plan, engine = self._build, self._root, self._plan, self._build.engine
        for place in filter(None, map(root.place_of, plan.outputs)):
            root.workspace.make_folder(place.rpartition("/")[0], plan.name)
        if in_place := self._mode.in_place or not root.sandbox.has_overlays:
            build.up_to_date.void(plan)
        children = self.children = Children(start.attempt)
        options = RunOptions(
            number=start.number,
            worker=start.worker,
            slots=start.slots,
            memory=start.memory,
            timeout=build.retry_of(plan)[1],
            mode=self._mode,
            afresh=root.request.no_cache or build.auditor.suspects(plan),
            bare=build.costing.is_too_quick_for_sccache(plan),
            traced=bool(split(self._last_reads)[1]),
            rewind=self._rewind,
            answer=None if plan.pure else partial(run_nested, engine, children),
            answer_program=None
            if plan.pure or plan.stage == "compile"
            else ProgramCalls(engine, children).answer,
            threads=build.costing.threads(plan, start.slots),
            second_worker=self.second_worker,
        )
        if start.worker and not plan.source:
            named = portable.named_in(plan)
            options = replace(options, named=named, last_reads=self._last_reads, view=build.keys.view(plan))
        if plan.split_link and not in_place:
            result = await split_link.run(build, plan, plan.split_link, options)
        else:
            result = await children.joined(root, plan.name, await engine.executor.run(plan, options))
        if result.succeeded and options.answer_program:
            cuda.remember_calls(root, plan.name, children.architectures)
        # A generator that is killed is retried like any other. A compiler or a linker gets more memory.
        if result.status is Status.KILLED and not (options.worker or result.final or plan.stage == "compile"):
            return replace(result, status=Status.FAILED)
        return result

    async def key(self, result: Result) -> Key:
        """A tool that found its own last files may have read less, so what it read then still counts."""
        self._build.rewind.note(self._plan.name, (), result.children)
        earlier = self._last_reads if self.kept_files else ()
        keys = self._build.keys
        reads = keys.reads_of(self._plan, result, earlier)
        if split(reads)[1]:
            await keys.prepare(self._plan, reads)
        return keys.key(self._plan, reads)

    @property
    def kept_files(self) -> bool:
        return bool(self._rewound and self._rewound.keeps_files)

    def built_on_its_last_run(self, result: Result) -> bool:
        """Whether it has appended to, or edited, one of the files that it kept."""
        if not (self.kept_files and result.changed.edited) or self._mode.rewinds:
            return False
        used = (path for fact, path in parsed(result.observed) if fact in (Fact.CONTENT, Fact.APPEND))
        return not result.changed.edited.isdisjoint(map(self._root.files.locate, used))

    def saw_later_steps(self, key: Key) -> bool:
        """Whether it has looked at files that a fresh build would not have by then."""
        if self._plan.pure:
            return False
        made, edited = self._build.rewind.of_later_steps(self._plan, key.reads)
        return bool(edited or set(made).difference(self._rewound.hidden if self._rewound else ()))

    def _rewind(self) -> Rewound:
        rewound = self._build.rewind.before(self._plan, self._last_reads, self._unchanged)
        self._rewound = self._rewound or rewound
        return rewound
