"""Decides which files a worker gets for a compile, and finds out afterwards whether those were enough.

It gets what the compile is likely to read. Its result counts only if it lacked nothing that it looked for.
"""

import asyncio
import logging
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from orchestrator.action.model import Action
from orchestrator.action.reads import split
from orchestrator.executors.listings import list_installed
from orchestrator.executors.mirror_paths import MirrorPaths
from orchestrator.executors.workers import Workers, shares_workspace
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox import symptoms
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import in_thread, paced
from orchestrator.store.actions import ActionCache
from orchestrator.store.blobs import BadBlobError, BlobStore
from orchestrator.store.folders import cache_folder
from orchestrator.store.read_sets import NOTHING, ReadSet, unpack_paths
from orchestrator.store.tree import FOLDER, HEADER_SUFFIXES
from orchestrator.wire.jobs import Job, JobResult, JournalPosition
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.headers import Folders
from orchestrator.workspace.index import basename
from orchestrator.workspace.likely_reads import LikelyReads
from orchestrator.workspace.supply import Supply

_log = logging.getLogger(__name__)
_MOST_NEWS, _ENCLOSED_BYTES = 64, 64 << 10


@dataclass(frozen=True)
class Shipment:
    """What one job was sent with."""

    job: Job
    supply: Supply | None = None  # There is none where it runs in the workspace itself.


class Shipper:
    def __init__(
        self,
        root: ExecutionRoot,
        fleet: Workers,
        recorder: Recorder,
        actions: ActionCache,
        listings: dict[str, str],
    ) -> None:
        self._actions = actions
        self._fleet = fleet
        self._root = root
        self._recorder = recorder
        self._listings = listings
        self._files = root.files
        self._workspace = root.workspace
        self._paths = MirrorPaths(root)
        self._folders: dict[Folders, Folders] = {}
        self._lock = asyncio.Lock()
        self._forgettings = root.files.forgettings
        self._likely: dict[tuple[str, Folders, Folders], LikelyReads] = {}
        # By search path, what its compiles turned out to need, and whether they have to be traced.
        self._learned: dict[Folders, dict[str, None]] = defaultdict(dict)
        self._taught: Counter[object] = Counter()  # how many of those each of `_likely` has had
        self._precompiled: set[tuple[Folders, str]] = set()  # the headers that they have learned from
        self._traced: set[Folders] = set()
        self._had_groups: dict[
            tuple[str, str], int
        ] = {}  # by a supply's epoch: a position that had all of it
        self._of_home: Folders = ()  # the folders there whose files a traced compile has asked for

    async def equip(self, job: Job, action: Action, worker: str) -> Shipment:
        """Send the job before the event loop's next turn."""
        job = replace(job, traced=job.traced or action.search in self._traced or self._is_opaque(action))
        if shares_workspace(self._fleet, worker):
            return Shipment(job)
        supply, folders, is_remote = self._workspace.supply_of(worker), {}, self._fleet.is_remote(worker)
        async with self._lock:
            await self._paths.refresh()
            outside = self._outside_folders(action, is_remote)
            if not self._fleet.has_sandbox(worker):  # It can take only Orch's own, and must have the rest.
                own = [self._root.path, str(cache_folder())]
                rest = [folder for folder in outside if not within(folder, own)]
                job = replace(job, system_folders=tuple(dict.fromkeys((*job.system_folders, *rest))))
                outside = tuple(folder for folder in outside if folder not in rest)
            await self._grant(supply, await self._wanted(action, job, worker, outside), outside)
            if is_remote and (prefix := self._root.environment.toolchain):
                self._recorder.note("A worker that lacks the pinned toolchain fetches it first.")
                if prefix not in self._listings:  # A pinned toolchain never changes.
                    self._listings[prefix] = await in_thread(list_installed, self._workspace.blobs, prefix)
                folders = {self._root.toolchain: self._listings.get(prefix, "")}
        supply.catch_up()
        needs = JournalPosition(self._workspace.name, supply.epoch, supply.position, worker)
        job = replace(job, needs=needs, folders=folders, outside=outside)
        return Shipment(with_news(job, supply, self._workspace.blobs), supply)

    async def amend(
        self, shipment: Shipment, action: Action, answer: JobResult, reads: ReadSet
    ) -> Job | None:
        """None if the job had all that it needed. Otherwise the job to send instead."""
        job, supply, (compiled, _), of_home = shipment.job, shipment.supply, split(reads), self._of_home
        await self._workspace.observer.prepare(self._files, compiled, action.header_search)
        observed = self._workspace.observer.observe(self._files, compiled, action.header_search)
        lacked = self._lacked_reads(shipment, supply, compiled) if supply else []
        if job.traced:
            lacked += await self._lacked_in_trace(shipment, answer)
        else:
            found = [each.path for each in observed.found if self._lacked(shipment, each.path)]
            lacked += (headers := list(filter(_is_header, found)))
            if observed.hides_a_name or len(headers) < len(found):  # Only a trace shows what it looked for.
                self._traced.add(action.search)
            embeds = answer.embeds if job.asks_assembler else observed.embeds
            # A compiler that misses a header lists no reads, and an assembler blames no line of the source.
            may_lack = answer.exit_status and not (
                lacked or (compiled and symptoms.blames_source(answer.output))
            )
            if observed.hides_a_name or len(headers) < len(found) or embeds or may_lack:
                job = replace(job, traced=True)
        if supply:
            self._learned[action.search].update(dict.fromkeys(lacked))
            await self._grant(supply, lacked, job.outside)
        if not lacked and job is shipment.job and of_home == self._of_home:
            return None
        _log.debug("%s goes again: %s", action.label, f"it lacked {lacked[0]}" if lacked else "traced")
        return job

    async def _lacked_in_trace(self, shipment: Shipment, answer: JobResult) -> list[str]:
        lacked, home = [], f"{self._files.root}/home/"
        async for path in paced(unpack_paths(answer.missed) if shipment.supply else ()):
            for each in (
                [path + name for name in self._paths.names_in(path)] if path.endswith("/") else [path]
            ):
                if self._lacked(shipment, each) and self._files.entry(each):
                    lacked.append(each)
                elif (
                    each.startswith(home)
                    and not within(each, shipment.job.outside)
                    and self._files.digest(each)
                ):
                    self._of_home += (posixpath.dirname(each),)
        return lacked

    def forget(self) -> None:
        """A blob may have been lost. Looking at the files again stores it."""
        self._paths.forget()
        self._listings.clear()

    async def _wanted(self, action: Action, job: Job, worker: str, outside: Folders) -> list[str]:
        key = (worker, action.search, outside)
        paths = [
            action.folder,
            *map(posixpath.dirname, action.outputs),
            action.source,
            *action.inputs,
            *action.named,
        ]
        if not (likely := self._likely.get(key)):
            likely = self._likely[key] = LikelyReads(self._workspace.observer, self._files)
        self._learn_from_precompiled(action)
        learned = list(islice(self._learned[action.search], self._taught[key], None))
        self._taught[key] += len(learned)
        paths += [*action.search, *outside, *job.tools, *learned, *filter(None, [action.depend_file])]
        paths += (f"{posixpath.join(action.folder, name)}.gch" for name in action.header_search.forced)
        try:
            return paths + await likely.more(action.header_search, filter(_is_header, learned))
        except BaseException:
            del self._likely[key], self._taught[key]
            raise

    def _learn_from_precompiled(self, action: Action) -> None:
        """clang checks each file that went into a precompiled header, and no text need name its source."""
        for path in (*action.inputs, *action.named):
            if path.endswith(".pch") and (action.search, path) not in self._precompiled:
                self._precompiled.add((action.search, path))
                writer = self._workspace.index.writer(self._files.locate(path))
                if record := self._workspace.database.records.get(writer):
                    reads, _ = split(self._actions.read_set(record.read_set) or NOTHING)
                    self._learned[action.search].update(dict.fromkeys(reads))

    async def _grant(self, supply: Supply, paths: Iterable[str], outside: Folders) -> None:
        names = [name async for path in paced(paths) for name in self._paths.on_the_way_to(path, outside)]
        await self._paths.describe(names)
        supply.grant(names)

    def _lacked_reads(self, shipment: Shipment, supply: Supply, reads: ReadSet) -> list[str]:
        """A compiler lists what it has found, but a precompiled header or a wrapper may list more."""
        lacked, position = [], shipment.job.needs.position
        for group in reads.groups:
            if self._had_groups.get((supply.epoch, group.digest), position + 1) > position:
                lacked += (found := [path for path in group.paths if self._lacked(shipment, path)])
                if not found:
                    self._had_groups[supply.epoch, group.digest] = position
        return lacked

    def _lacked(self, shipment: Shipment, path: str) -> bool:
        """Whether something on the way to it is here, and was not in the job's mirror."""
        job, supply = shipment.job, shipment.supply
        if not supply:
            return False
        place = self._files.relative(path)
        if supply.had(place, job.needs.position) and place not in self._workspace.index.symlinks:
            return False  # Its folders were granted with it.
        names = self._paths.on_the_way_to(path, job.outside)
        return not all(supply.had(name, job.needs.position) for name in names if name not in job.outputs)

    def _is_opaque(self, action: Action) -> bool:
        """Whether a script, a program of the project's own, or a flag's folder may lead it to any file."""
        files = self._files
        if action.uncacheable or action.depend_file or (action.compile and action.compile.reads_profiles):
            return True
        if action.toolchain and any(
            map(files.locate, filter(action.toolchain.tools.get, action.toolchain.tools))
        ):
            return True
        named = (path for path in action.named if "/" in files.locate(path) and path not in action.search)
        return any(files.entry(path) == FOLDER or ".so" in basename(path) for path in named)

    def _outside_folders(self, action: Action, is_remote: bool) -> Folders:
        """A worker on this machine lacks only the workspace's HOME."""
        line, builtin = action.compile, action.toolchain.search if action.toolchain else ()
        named = (*action.search, *map(posixpath.dirname, (action.source, *(line.forced if line else ()))))
        named += self._of_home
        start = "/" if is_remote else f"{self._files.root}/home/"
        outside = tuple(path for path in named if path.startswith(start) and not self._files.locate(path))
        if self._forgettings != self._files.forgettings:
            self._forgettings, self._folders = self._files.forgettings, {}
        if outside not in self._folders:
            self._folders[outside] = tuple(self._choose(outside, builtin))
        return self._folders[outside]

    def _choose(self, named: tuple[str, ...], builtin: tuple[str, ...]) -> list[str]:
        """The compiler's own folders are not sent: a worker must prove that it has the same."""
        files = self._files
        folders = set(map(posixpath.normpath, named))
        # Debian keeps part of a package's headers in a folder of the same name, for each architecture.
        folders.update(
            posixpath.normpath(f"{system}/{posixpath.basename(folder)}")
            for folder in list(folders)
            if posixpath.dirname(folder) in builtin and folder not in builtin
            for system in builtin
        )
        real = [os.path.realpath(files.on_disk(system)) for system in builtin]
        chosen: list[str] = []
        for folder in sorted(folders):
            if files.entry(folder) == FOLDER and not within(folder, [*chosen, self._root.toolchain]):
                own = os.path.realpath(files.on_disk(folder))
                if not any(within(system, [own]) for system in real) and not within(files.root, [folder]):
                    chosen.append(folder)
        return chosen


def with_news(job: Job, supply: Supply, blobs: BlobStore) -> Job:
    """A mirror takes a job's news for all that it lacks, so one that goes again must drop its old ones."""
    after, supply.announced = supply.announced, supply.position
    news, enclosed = supply.changes_after(after) if supply.position - after <= _MOST_NEWS else [], []
    files = [each for each in news if each.kind and each.entry.is_file]
    if sum(each.size for each in files) <= _ENCLOSED_BYTES:
        with suppress(BadBlobError):
            enclosed = [blobs.get(each.content) for each in files]
    return replace(job, news=tuple(news), news_after=after, enclosed=tuple(enclosed))


def _is_header(path: str) -> bool:
    return path.endswith(HEADER_SUFFIXES)
