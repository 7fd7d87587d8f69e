"""Repeats the call of ninja that the project's own command made, without the command.

That is sound while all that the command itself observed still holds: before the call, and of what the call
left. Then the command would do again just what it did, and its files are still there.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from orchestrator.action.key import Command
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed
from orchestrator.engine import graphs
from orchestrator.engine.children import Children
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import LastRun
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.sharing import key_of
from orchestrator.errors import ClusterError, OrchError
from orchestrator.executors.shims.shim_server import Call
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.reinstall import Reinstall, forget_installed
from orchestrator.rules.manifest import Manifest, upstream
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import FOLDER, HEADER_SUFFIXES
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import UploadView
from orchestrator.workspace.workspace import RESUMABLE

_FOR_NO_STEP = ("build/dist", "build/tmp")


def describe(
    engine: Engine, children: Children, early: Collection[str], late: Collection[str], reads_outputs: bool
) -> dict[str, Any] | None:
    """What resuming needs, or None if this run allows none. It suits JSON. Nothing else may run meanwhile.

    `early` and `late` have the places that the command changed before and after its call. Unless it
    `reads_outputs`, nothing that it made from the steps' files is used.
    """
    root, index = engine.root, engine.root.workspace.index
    late = [place for place in late if not any(f"{place}/".startswith(f"{top}/") for top in _FOR_NO_STEP)]
    if len(children.ninja_calls) != 1 or children.called.is_volatile or children.failure:
        return None
    (call,), given = children.ninja_calls, root.environment.variables
    added = {name: value for name, value in call.variables.items() if given.get(name) != value}
    headers = {place for place in late if place.endswith(HEADER_SUFFIXES)}
    if any(
        place in early or index.writer(place) or not root.workspace.configured.get(place) for place in headers
    ):
        return None
    if engine.recorder.mask.finds_credential(repr(added)):
        return None
    facts = parsed(children.own_reads if reads_outputs else ())
    places = {root.files.locate(path) for fact, path in facts if fact not in (Fact.KIND, Fact.NAMES)}
    used = {place: index.entries.get(place) for place in places if index.writer(place)}
    return {
        "reads": ReadSet.of(UploadView(root).relevant(children.own_reads)),
        "call": [
            call.folder,
            call.manifest,
            call.targets,
            added,
            sorted(given.keys() - call.variables.keys()),
        ],
        "used": {place: entry.content for place, entry in used.items() if entry and entry != FOLDER},
        "names": _names(root),
        "late": sorted(set(late) - headers),
        "late headers": sorted(headers),
    }


class Resumption:
    def __init__(self, engine: Engine, command: Command) -> None:
        self._engine = engine
        self._root = engine.root
        self._command = command.with_hardware(engine.root.sandbox.hardware)
        self._workspace = engine.root.workspace

    async def allow(self, value: dict[str, Any], since: int) -> None:
        """After the command has run since that time, or has come from the cache."""
        view = UploadView(self._root)
        reads = value["resume"] and self._engine.caches.actions.read_set(value["resume"]["reads"])
        if reads and not await in_thread(view.changed_outside, reads, since):
            key = await key_of(self._command, view, reads)
            self._workspace.database.put_fact(RESUMABLE, {"key": key.digest, "value": value})
            folder, _, targets, *_ = value["resume"]["call"]
            manifest = self._workspace.manifests.get(folder)
            install = (
                Reinstall.of(self._engine, manifest, targets) if isinstance(manifest, Manifest) else None
            )
            install.note() if install else forget_installed(self._workspace)

    async def run(self, last: LastRun) -> dict[str, Any] | None:
        """The command's value, or None if it has to run."""
        request, fact = self._root.request, self._workspace.database.fact(RESUMABLE)
        if not fact or request.dry_run or request.audit or self._engine.sharing.is_second_run:
            return None
        kept = fact["value"]["resume"]
        reads = self._engine.caches.actions.read_set(kept["reads"])
        if not reads or (await key_of(self._command, UploadView(self._root), reads)).digest != fact["key"]:
            return None
        if not self._workspace.configured.keys() >= {*kept["late headers"]}:  # The checkout has one now.
            return None
        last.void()
        try:
            with self._without(kept["late headers"]):
                await self._build(*kept["call"])
        except graphs.ManifestOutdatedError:
            return None
        except ClusterError:
            raise
        except OrchError:
            failed = (line for line in self._engine.recorder.accounts.values() if line.outcome == "failed")
            if kept["late"] and any(line.stage != "compile" for line in failed):
                return None
            raise
        finally:
            if self._redone():
                self._engine.sharing.forget(last.name)
        entries = self._workspace.index.entries
        is_same = all(entries.get(place, FOLDER).content == digest for place, digest in kept["used"].items())
        if is_same and _names(self._root) == kept["names"] and not self._saw(set(kept["late"])):
            return dict(fact["value"])
        return None

    @contextmanager
    def _without(self, headers: Iterable[str]) -> Iterator[None]:
        """A compile's reads do not tell what it has only probed for, so it must not find these at all."""
        workspace = self._workspace
        aside = {place: workspace.configured.pop(place) for place in headers}
        try:
            for place in aside:
                workspace.revert(place)
            yield
        finally:
            workspace.configured.update(aside)
            for place in aside:
                workspace.revert(place)

    async def _build(
        self, folder: str, file: str, targets: list[str], added: dict[str, str], unset: list[str]
    ) -> None:
        caches, given = self._engine.caches, self._root.environment.variables
        variables = {name: value for name, value in given.items() if name not in unset} | added
        call = Call(folder, file, targets, False, dict(sorted(variables.items())), [])
        root = graphs.nested_root(self._root, call)
        engine = replace(self._engine, root=root)
        if not root.files.digest(f"{folder}/{file}"):
            raise graphs.ManifestOutdatedError
        manifest = await in_thread(caches.manifests.load, root.files, folder, file)
        if self._workspace.manifests.get(folder) is not manifest:
            await in_thread(lambda: self._workspace.forget_steps(manifest.outdated(self._workspace)))
            self._workspace.manifests[folder] = manifest
        state = await caches.incremental.resume(
            root, manifest, targets, *graphs.circumstances(engine, manifest)
        )
        made_from = {path: root.files.digest(path) for path in manifest.generated_inputs()}
        build, install = ManifestBuild(engine, state.clean_steps), Reinstall.of(engine, manifest, targets)
        try:
            if install:
                before = upstream(manifest.needs, {}, install.step.index)
                await graphs.run(build, made_from, only=before)
            if not (install and await install.run()):
                await graphs.run(build, made_from)
                if install:
                    install.note()
        finally:
            Downloads(root, caches.actions).keep(complete=False)
            caches.incremental.remember(root, state)

    def _redone(self) -> list[str]:
        return [name for name, line in self._engine.recorder.accounts.items() if line.outcome != "current"]

    def _saw(self, late: set[str]) -> bool:
        """Whether a step that was not current has looked at what a fresh build would not have by then."""
        files, records = self._root.files, self._workspace.database.records
        folders = {place.rpartition("/")[0] for place in late}
        for name in self._redone() if late else ():
            reads: Iterable[str] = (
                name in records and self._engine.caches.actions.read_set(records[name].read_set)
            ) or ()
            for fact, path in parsed(reads):
                if path.startswith(files.root) and files.locate(path) in (
                    folders if fact == Fact.NAMES else late
                ):
                    return True
        return False


def _names(root: ExecutionRoot) -> str:
    """Of the steps' files."""
    index = root.workspace.index
    return digest_text("\0".join(sorted(place for place in index.owners if index.writer(place))))
