"""Answers the project's own command when it calls CMake to configure. It is checked like any other step."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from orchestrator.action.key import Command, Key, Variables
from orchestrator.action.lasting import edits_repositories, why_unshared, writes_outside
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed
from orchestrator.engine import sharing
from orchestrator.engine.engine import Engine
from orchestrator.engine.followed_call import CallView, Followed, FollowedCalls
from orchestrator.engine.last_run import why_changed
from orchestrator.engine.sharing import Ran, Traced
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims import programs
from orchestrator.executors.shims.program_server import ProgramCall
from orchestrator.observe.accounts import ACTION_CACHE, MOST_CAUSES, StepReport
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionResult
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import as_entries
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.execution_root import ExecutionRoot

_OF_THE_SHELL = ("_", "SHLVL", "OLDPWD", "LD_PRELOAD")
_STAGE = "configure"


class ConfigureCalls:
    """Those of one attempt. The workspace keeps the last result of each, since the command starts afresh."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._recorder = engine.recorder
        self._actions = engine.caches.actions
        self._database = engine.root.workspace.database
        self._calls: Counter[str] = Counter()
        self.names: list[str] = []

    async def answer(self, calls: FollowedCalls, call: ProgramCall, caller: Caller) -> None:
        if not (view := await calls.view(call, caller)) or caller.is_followed(call):
            return None
        place = view.root.files.locate(call.folder)
        self._calls[place] += 1
        step = Traced(f"<cmake {self._calls[place]} in {place}>", "cmake", self._command(call), view)
        self.names.append(step.name)
        last = self._database.fact(step.name)
        key, causes = await self._check(step, last) if last else (None, [])
        if key and not causes:
            effects = Effects.load(
                ActionResult(as_entries(last["outputs"]), last["printed"], last["seconds"])
            )
            if await calls.repeat(call, caller, effects):
                calls.children.answered += key.reads
                return self._count(step, "current")
        if found := await self._engine.sharing.find(step):
            own = await sharing.key_of(step.command, view, found.key.reads)
            if await calls.repeat(call, caller, found.effects):
                calls.children.answered += own.reads
                self._keep(step, own, found.effects)
                return self._count(step, "cached")
        started, causes = time.monotonic(), causes or [self._engine.sharing.why_missed(step.name)]
        ran = await calls.follow(call, caller, view, is_alone=False)
        self._count(step, "ran", causes[:MOST_CAUSES], time.monotonic() - started)
        if not (ran and not ran.effects.status and await self._remember(step, view, ran)):
            self._engine.sharing.failed(step.name, step.label)
        return None

    def _command(self, call: ProgramCall) -> Command:
        variables = {
            name: value
            for name, value in call.variables.items()
            if name not in _OF_THE_SHELL and not name.startswith("ORCH_")
        }
        root = self._engine.root
        settings = {
            "an audit has found a wrong result": str(self._actions.evictions),
            "the variable `LD_PRELOAD` differs": programs.of_caller(root, call.variables).get(
                "LD_PRELOAD", ""
            ),
        }
        words = (call.folder, call.program, *call.argv[1:])
        command = Command(words, Variables(variables, root.environment.packages), settings=settings)
        return command.with_hardware(root.sandbox.hardware)

    async def _check(self, step: Traced, last: dict[str, str]) -> tuple[Key | None, list[str]]:
        """Its key now, and why that is not the last one."""
        if (reads := self._actions.read_set(last["reads"])) is None:
            return None, []
        key = await sharing.key_of(step.command, step.view, reads)
        return key, [] if key.digest == last["key"] else why_changed(self._engine, last["key"], key)

    async def _remember(self, step: Traced, view: CallView, ran: Followed) -> bool:
        root, mask = view.root, self._recorder.mask
        if writes_outside(ran.trace, root.files) or edits_repositories(
            ran.trace, root.files, root.repositories
        ):
            return False
        files = {path: left for path, left in ran.effects.files.items() if not _is_transient(root, path)}
        effects = replace(ran.effects, files=files)
        if mask.finds_credential(effects.output + effects.errors):
            return False
        spelled = (
            f"{Fact.CONTENT if fact == Fact.APPEND else fact}:{path}" for fact, path in parsed(ran.reads)
        )
        reads = await in_thread(lambda: ReadSet.of(view.relevant(spelled)))
        if await in_thread(view.changed_outside, reads, time.time_ns() - int(effects.seconds * 1e9)):
            return False
        self._keep(step, await sharing.key_of(step.command, view, reads), effects)
        unshared = why_unshared(ran.trace, root.files, True, bool(root.second_run_since))
        await self._engine.sharing.ran(step, Ran(effects, ran.reads, unshared or ""))
        return True

    def _keep(self, step: Traced, key: Key, effects: Effects) -> None:
        recorder = self._recorder
        self._actions.put_run(key.digest, recorder.step_id(step.name), key.as_run(recorder.mask))
        self._actions.commit()
        self._database.put_fact(
            step.name, {"key": key.digest, "reads": key.reads.digest, **asdict(effects.stored())}
        )

    def _count(self, step: Traced, outcome: str, causes: Sequence[str] = (), seconds: float = 0) -> None:
        recorder, told = self._recorder, ACTION_CACHE if outcome == "cached" else outcome
        recorder.accounts[step.name] = StepReport(
            step.label, _STAGE, outcome=told, seconds=seconds, causes=causes, roots=causes
        )
        recorder.stages[step.name] = _STAGE
        recorder.count(_STAGE, step.name, outcome)


def _is_transient(root: ExecutionRoot, place: str) -> bool:
    """Python's bytecode would hide a quick edit, and git's index is the workspace's own."""
    is_bytecode = place.startswith("src/") and "/__pycache__/" in f"{place}/"
    return is_bytecode or place.removesuffix("/.git/index") in root.repositories
