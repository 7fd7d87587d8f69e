"""The cache of tests that have passed. One holds wherever all that the test observed is the same."""

import json
from collections.abc import Iterable, Sequence

from orchestrator.action.explain import differences
from orchestrator.action.key import Command, Variables
from orchestrator.action.model import Result
from orchestrator.engine import sharing
from orchestrator.engine.engine import Engine
from orchestrator.observe.accounts import MOST_CAUSES
from orchestrator.pipeline.testing.ctest import Case
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.file_view import FileView


class Passes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._root = engine.root
        self._actions = engine.caches.actions
        self._view = FileView(engine.root).without_times()

    def command(self, case: Case, relied_on: Iterable[Case] = (), more: str = "") -> Command:
        def described(each: Case) -> str:
            return json.dumps([each.name, each.argv, each.folder, each.timeout, _own_properties(each)])

        settings = {
            "its properties differ": digest_text(described(case)),
            "a test that it depends on differs": digest_text(*map(described, relied_on)),
            "its package or its requirements differ": more,
        }
        command = Command(
            ("test", case.folder, *case.argv), Variables.of(self._root.environment), settings=settings
        )
        return command.with_hardware(self._root.sandbox.hardware)

    async def find(self, command: Command) -> Effects | None:
        if self._root.request.no_cache:
            return None
        found = await sharing.look_up(self._root, self._actions, command, self._view)
        if found:
            self._engine.sharing.exportable.used(found.key.digest)
        return found.effects if found else None

    async def why_missed(self, name: str, command: Command) -> list[str]:
        if self._root.request.no_cache:
            return ["`--no-cache` was given"]
        for run in self._actions.runs_of(self._engine.recorder.step_id(name))[:1]:
            key = await sharing.key_of(command, self._view, run.reads)
            now = key.as_run(self._engine.recorder.mask)
            if found := differences(run, now, self._root.label):
                return [each.text for each in found[:MOST_CAUSES]]
        return ["no pass of it is in the cache"]

    async def add(
        self, name: str, command: Command, results: Sequence[Result], files: Entries | None = None
    ) -> None:
        """`results` are its own, and then those of the tests that it relies on."""
        if any(each.volatile or each.unshared for each in results):
            return
        own, mask = results[0], self._engine.recorder.mask
        reads = await in_thread(
            sharing.shared_reads, self._view, {read for each in results for read in each.observed}
        )
        if await in_thread(self._view.changed_outside, reads, min(each.started for each in results)):
            return
        key = await sharing.key_of(command, self._view, reads)
        self._actions.put_run(key.digest, self._engine.recorder.step_id(name), key.as_run(mask))
        effects = Effects.of_entries(files or {}, output=mask(own.output), seconds=own.seconds)
        sharing.store(self._actions, key, effects)
        self._engine.sharing.exportable.used(key.digest)

    async def discard(self, command: Command) -> None:
        """One that has failed with the inputs of an earlier pass is flaky, and that pass proves nothing."""
        if found := await sharing.look_up(self._root, self._actions, command, self._view):
            self._actions.forget(found.key.digest)


def _own_properties(case: Case) -> dict[str, object]:
    """CTest puts in a fixture's DEPENDS the tests that happen to be selected."""
    return {name: value for name, value in sorted(case.properties.items()) if name != "DEPENDS"}
