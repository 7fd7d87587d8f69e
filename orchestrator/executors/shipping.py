"""Decides which files a worker gets for a compile, and finds out afterwards whether those were enough.

It gets what the compile is likely to read. Its result counts only if it lacked nothing that it looked for.
"""

import asyncio
import logging
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from orchestrator.action.observations import Fact
from orchestrator.context import Context
from orchestrator.executors import listings
from orchestrator.executors.mirror_paths import MirrorPaths
from orchestrator.rules.plan import Plan
from orchestrator.sandbox import symptoms
from orchestrator.sandbox.bubblewrap import TOOLCHAIN
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import in_thread, paced
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.read_sets import ReadSet, unpack_paths
from orchestrator.store.tree import FOLDER, HEADER_SUFFIXES
from orchestrator.wire.jobs import Job, JobResult, JournalPosition
from orchestrator.workspace.headers import Folders
from orchestrator.workspace.index import basename
from orchestrator.workspace.likely_reads import LikelyReads
from orchestrator.workspace.supply import Supply

_log = logging.getLogger(__name__)
_MOST_NEWS, _ENCLOSED_BYTES = 64, 64 << 10
_WORD = re.compile(r"[\w./+-]+\.\w+")


@dataclass(frozen=True)
class Shipment:
    """What one job was sent with."""

    job: Job
    supply: Supply | None = None  # There is none without a sandbox, where it runs in the workspace itself.


class Shipper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._files = context.files
        self._workspace = context.workspace
        self._paths = MirrorPaths(context)
        self._folders: dict[Folders, Folders] = {}
        self._toolchain = ""
        self._lock = asyncio.Lock()
        self._forgettings = context.files.forgettings
        self._likely: dict[tuple[str, Folders, Folders], LikelyReads] = {}
        # By search path, what its compiles turned out to need, and whether they have to be traced.
        self._learned: dict[Folders, dict[str, None]] = defaultdict(dict)
        self._taught: Counter[object] = Counter()  # how many of those each of `_likely` has had
        self._traced: set[Folders] = set()
        self._had_groups: dict[
            tuple[str, str], int
        ] = {}  # by a supply's epoch: a position that had all of it

    async def equip(self, job: Job, plan: Plan, worker: str) -> Shipment:
        """Send the job before the event loop's next turn."""
        context, is_remote = self._context, self._context.fleet.is_remote(worker)
        if not context.sandbox.bwrap and not is_remote:
            return Shipment(job)
        supply = self._workspace.supply_of(worker)
        async with self._lock:
            await self._paths.refresh()
            outside = self._outside_folders(plan, is_remote)
            await self._grant(supply, await self._wanted(plan, job, worker, outside), outside)
            if is_remote and (prefix := context.environment.toolchain) and not self._toolchain:
                context.recorder.note("A worker that lacks the pinned toolchain fetches it first.")
                self._toolchain = await in_thread(listings.list_toolchain, self._workspace.blobs, prefix)
        supply.catch_up()
        job = replace(
            job,
            needs=JournalPosition(self._workspace.name, supply.epoch, supply.position, worker),
            folders={TOOLCHAIN: self._toolchain} if is_remote and self._toolchain else {},
            outside=outside,
            traced=job.traced or plan.search in self._traced or self._is_opaque(plan),
        )
        return Shipment(self._with_news(job, supply), supply)

    async def amend(self, shipment: Shipment, plan: Plan, answer: JobResult, reads: ReadSet) -> Job | None:
        """None if the job had all that it needed. Otherwise the job to send instead."""
        job, supply = shipment.job, shipment.supply
        if not supply:
            return None
        await self._workspace.observer.prepare(self._files, reads, plan.header_search)
        observed = self._workspace.observer.observe(self._files, reads, plan.header_search)
        lacked = self._lacked_reads(shipment, supply, reads)
        if job.traced:
            async for path in paced(unpack_paths(answer.missed)):
                sought = (
                    [path + name for name in self._paths.names_in(path)] if path.endswith("/") else [path]
                )
                lacked += (
                    each for each in sought if self._lacked(shipment, each) and self._files.entry(each)
                )
        else:
            found = [each for each in observed.found if self._lacked(shipment, each.path)]
            present = [each.path for each in found if each.fact is Fact.CONTENT or _is_header(each.path)]
            lacked += present
            if observed.hides_a_name or len(present) < len(
                found
            ):  # Only a trace can tell whether it looked for such a file.
                self._traced.add(plan.search)
                job = replace(job, traced=True)
            elif answer.exit_status and not lacked and self._may_lack(shipment, answer, reads):
                job = replace(job, traced=True)
        self._learned[plan.search].update(dict.fromkeys(lacked))
        await self._grant(supply, lacked, job.outside)
        if lacked or job is not shipment.job:
            _log.debug("%s goes again: %s", plan.label, f"it lacked {lacked[0]}" if lacked else "traced")
        return job if lacked or job is not shipment.job else None

    def forget(self) -> None:
        """A blob may have been lost. Looking at the files again stores it."""
        self._toolchain = ""
        self._paths.forget()
        listings.forget_toolchains()

    async def _wanted(self, plan: Plan, job: Job, worker: str, outside: Folders) -> list[str]:
        key = (worker, plan.search, outside)
        paths = [plan.folder, *map(posixpath.dirname, plan.outputs), plan.source, *plan.inputs, *plan.named]
        if not (likely := self._likely.get(key)):
            likely = self._likely[key] = LikelyReads(self._workspace.observer, self._files)
        learned = list(islice(self._learned[plan.search], self._taught[key], None))
        self._taught[key] += len(learned)
        paths += [*plan.search, *outside, *job.tools, *learned, *filter(None, [plan.depend_file])]
        paths += (f"{posixpath.join(plan.folder, name)}.gch" for name in plan.header_search.forced)
        try:
            return paths + await likely.more(plan.header_search, filter(_is_header, learned))
        except BaseException:
            del self._likely[key], self._taught[key]
            raise

    async def _grant(self, supply: Supply, paths: Iterable[str], outside: Folders) -> None:
        names = [name async for path in paced(paths) for name in self._paths.on_the_way_to(path, outside)]
        await self._paths.describe(names)
        supply.grant(names)

    def _with_news(self, job: Job, supply: Supply) -> Job:
        after, supply.announced = supply.announced, supply.position
        if not 0 < supply.position - after <= _MOST_NEWS:
            return job
        news, enclosed = supply.changes_after(after), []
        files = [each for each in news if each.kind and each.entry.is_file]
        if sum(each.size for each in files) <= _ENCLOSED_BYTES:
            with suppress(BadBlobError):
                enclosed = [self._workspace.blobs.get(each.content) for each in files]
        return replace(job, news=tuple(news), news_after=after, enclosed=tuple(enclosed))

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
        assert supply
        place = self._files.relative(path)
        if supply.had(place, job.needs.position) and place not in self._workspace.index.symlinks:
            return False  # Its folders were granted with it.
        names = self._paths.on_the_way_to(path, job.outside)
        return not all(supply.had(name, job.needs.position) for name in names if name not in job.outputs)

    def _may_lack(self, shipment: Shipment, answer: JobResult, reads: ReadSet) -> bool:
        """For a failure. A compiler that misses a header lists no reads, and an assembler names the file."""
        names = self._workspace.index.names
        spoken_of = {name for name in map(basename, _WORD.findall(answer.output)) if names.get(name)}
        return (
            not reads
            or not symptoms.blames_source(answer.output)
            or bool(spoken_of - set(map(basename, reads)))
        )

    def _is_opaque(self, plan: Plan) -> bool:
        """Whether a script, a program of the project's own, or a flag's folder may lead it to any file."""
        files = self._files
        if plan.uncacheable or plan.depend_file or (plan.compile and plan.compile.reads_profiles):
            return True
        if plan.toolchain and any(map(files.locate, filter(plan.toolchain.tools.get, plan.toolchain.tools))):
            return True
        named = (path for path in plan.named if "/" in files.locate(path) and path not in plan.search)
        return any(files.entry(path) == FOLDER or ".so" in basename(path) for path in named)

    def _outside_folders(self, plan: Plan, is_remote: bool) -> Folders:
        """A worker on this machine lacks only the workspace's HOME."""
        line, builtin = plan.compile, plan.toolchain.search if plan.toolchain else ()
        named = (*plan.search, *map(posixpath.dirname, (plan.source, *(line.forced if line else ()))))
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
            if files.entry(folder) == FOLDER and not within(folder, [*chosen, TOOLCHAIN]):
                own = os.path.realpath(files.on_disk(folder))
                if not any(within(system, [own]) for system in real) and not within(files.root, [folder]):
                    chosen.append(folder)
        return chosen


def _is_header(path: str) -> bool:
    return path.endswith(HEADER_SUFFIXES)
