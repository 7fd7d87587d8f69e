"""An attempt on the coordinator: a transaction that commits all of its files or none."""

import contextlib
import os
import posixpath
import resource
import shlex
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from orchestrator.compilers.depfile import parse_depfile
from orchestrator.context import Context
from orchestrator.executors.attempts import Dropped, Result, for_want_of_memory
from orchestrator.executors.shims.nesting import Build, Nested, Nesting
from orchestrator.executors.shims.shim_server import Answer, Call, ShimServer
from orchestrator.rules import link_line, linker_scripts
from orchestrator.rules.plan import Plan
from orchestrator.sandbox import overlay, symptoms
from orchestrator.sandbox.opens import Opens
from orchestrator.sandbox.process import HOLD, Finished
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.store.folders import remove
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace import changes, failed_outputs
from orchestrator.workspace.changes import Change, Changes
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.index import is_private
from orchestrator.workspace.lock import LockHold
from orchestrator.workspace.seeding import Versions, seed_overlay, seed_workspace

_LINKED = "linked"
_LINK_READS = "link.d"
_COMPILED = (".o", ".obj", "/CACHEDIR.TAG")
_OF_BUILD_TOOLS = ("/Makefile", "/makefile", "/GNUmakefile", "/setup.py", "/SConstruct", "/Cargo.toml")
_UNWATCHED = (
    "Orch could not watch all that a generator read, so only its declared inputs are sure to rerun it. "
    "Raise the sysctls under fs.inotify."
)
_MOST_OPEN_FILES = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1 << 20)  # A linker opens every object.


class LinkProvider(Protocol):
    """Puts the linker's own outputs into an overlay, from the cache or by calling `link`."""

    @property
    def plan(self) -> Plan: ...
    async def provide(
        self, layer: Path, hidden: Collection[str], link: Callable[[], Awaitable[Result | Dropped]]
    ) -> Result | Dropped: ...


class _CallsNinjaError(Exception):
    pass


async def _refuse(call: Call) -> Answer:
    raise _CallsNinjaError


class LocalAttempt:
    def __init__(
        self,
        context: Context,
        plan: Plan,
        number: int,
        timeout: float,
        undo: Callable[[], Versions],
        unchanged: bool,
    ) -> None:
        """It sees the versions that `undo` gives. `unchanged` says that its key is that of its last run."""
        self._context = context
        self._workspace = context.workspace
        self._plan = plan
        self._variables = {"ORCH_ATTEMPT": str(number)}
        self._timeout = timeout
        self._ask_undo = undo
        self._undo = undo()
        self._unchanged = unchanged
        index = self._workspace.index
        self._rewound = {
            path: (index.entries[path], index.mtimes[path]) for path in self._undo if path in index.entries
        }
        self._opens = None
        if plan.opaque:
            repositories = (
                posixpath.join("src", each.path, ".git") for each in context.request.source.repositories
            )
            self._opens = Opens(
                [*(path for path, entry in index.entries.items() if entry == FOLDER), *repositories]
            )

    async def run(self, split_link: LinkProvider | None) -> Result | Dropped:
        """On an overlay."""
        if any(entry for entry, _ in self._undo.values()):  # No link's key would speak of such a file.
            split_link = None
        layer = overlay.create(self._workspace.scratch)
        try:
            return await self._run_on_overlay(layer, split_link)
        except _CallsNinjaError:
            return Dropped("it starts a nested build, which an overlay would hide", needs_direct=True)
        finally:
            await in_thread(remove, layer)

    async def run_directly(self, hold: LockHold, attempt: int, build: Build) -> Result | Dropped:
        """It writes the workspace itself, and a scan finds what it changed."""
        layer = overlay.create(self._workspace.scratch)
        try:
            return await self._run_directly(layer, hold, Nested(attempt), build)
        finally:
            await in_thread(remove, layer)

    async def _run_on_overlay(self, layer: Path, split_link: LinkProvider | None) -> Result | Dropped:
        workspace, index = self._workspace, self._workspace.index
        started_at, seeded_at = index.position, time.time_ns()
        if self._undo:
            await in_thread(seed_overlay, workspace, layer / "upper", self._undo, seeded_at)
        plan, link = self._plan, Result()
        if split_link:
            provided = await split_link.provide(
                layer, self._undo, partial(self._link, split_link.plan, layer)
            )
            if isinstance(provided, Dropped) or provided.reason:
                return provided
            (layer / "scratch" / _LINKED).touch()
            plan, link = replace(plan, argv=("/bin/sh", "-c", plan.post_build), link=None), provided
        finished = await self._execute(plan, layer, layer / "upper", _refuse)
        finished = replace(finished, output=link.output + finished.output, peak=max(link.peak, finished.peak))
        if finished.status:
            if "cross-device link" in finished.output:
                return Dropped("it renames a folder, which an overlay forbids", needs_direct=True)
            left = await in_thread(failed_outputs.of_overlay, workspace, layer / "upper")
            return self._failure(finished, layer, left)
        found = await in_thread(self._read_overlay, layer, seeded_at)
        if changes.conflicts(workspace, found, started_at) or (
            index.position > started_at and self._ask_undo() != self._undo
        ):
            return Dropped("another step wrote one of its files meanwhile")
        changed_meanwhile = frozenset(index.changes_after(started_at))
        before = self._before(found.indexed, self._undo)
        written, deleted = changes.commit(
            workspace, layer, found, self._plan.name, started_at, self._is_private
        )
        others = (each.path for each in found.unindexed if "/__pycache__" not in each.path)
        self._context.look_again({path.partition("/")[0] for path in others})
        result = self._result(finished, layer, found, before, written, deleted)
        reads = link.reads or result.reads
        return replace(
            result, reads=reads, changed_meanwhile=changed_meanwhile, linked=link.linked, spared=link.spared
        )

    def _read_overlay(self, layer: Path, seeded_at: int) -> Changes:
        found, upper = changes.read_overlay(self._workspace, layer), layer / "upper"
        root, entries = self._workspace.root, self._workspace.index.entries
        for position, change in enumerate(found.indexed):
            earlier = self._undo.get(change.path)
            if earlier and change.mtime == seeded_at and earlier[0] == change.entry:
                found.indexed[position] = replace(change, owner=earlier[1])
        self._keep_times(found.indexed, upper)
        for position, change in enumerate(found.indexed):
            if change.entry and change.entry.is_file and change.entry == entries.get(change.path):
                with contextlib.suppress(OSError):
                    old, new = (os.lstat(f"{each}/{change.path}") for each in (root, upper))
                    is_alike = old.st_mode == new.st_mode and old.st_nlink == new.st_nlink == 1
                    found.indexed[position] = replace(change, is_as_it_was=is_alike)
        return found

    async def _link(self, plan: Plan, layer: Path) -> Result | Dropped:
        finished = await self._execute(plan, layer, layer / "upper", _refuse)
        if finished.status:
            left = await in_thread(failed_outputs.of_overlay, self._workspace, layer / "upper")
            return self._failure(finished, layer, left)
        return Result(finished.output, reads=self._reads(layer), seconds=finished.seconds, peak=finished.peak)

    async def _run_directly(
        self, layer: Path, hold: LockHold, nested: Nested, build: Build
    ) -> Result | Dropped:
        workspace, plan, index = self._workspace, self._plan, self._workspace.index
        before: dict[str, tuple[Entry | None, str]] = {}
        deleted: dict[str, str] = {}
        everything = Changes([], [])

        def absorb(found: Changes) -> None:
            self._keep_times(found.indexed, workspace.root)
            before.update({**self._before(found.indexed, {}), **before})
            deleted.update(changes.adopt(workspace, found.indexed, plan.name, self._is_private) | deleted)
            everything.indexed.extend(found.indexed)
            everything.unindexed.extend(found.unindexed)

        seed_workspace(workspace, self._undo)
        since, finished = time.time_ns(), None
        nesting = Nesting(self._context, hold, nested, build, absorb, self._opens)
        try:
            finished = await self._execute(plan, layer, workspace.root, nesting.answer)
        finally:
            found = await (
                in_thread(changes.scan, workspace, since, self._outputs()) if plan.pure else nesting.scan()
            )
            if not finished or finished.status:
                changes.undo(workspace, found.indexed)
        if finished.status and nested.failure:
            return Result(finished.output, f"in its nested build, {nested.failure.cause}", final=True)
        if finished.status:
            left = {each.path: each.entry for each in found.indexed if each.entry and each.entry.is_file}
            return self._failure(finished, layer, left)
        absorb(found)
        written = list(
            dict.fromkeys(change.path for change in everything.indexed if change.path in index.entries)
        )
        gone = {path: writer for path, writer in deleted.items() if path not in index.entries}
        result = self._result(finished, layer, everything, before, written, gone)
        return (
            self._with_nested(replace(result, seconds=finished.seconds), nested) if nested.folders else result
        )

    def _with_nested(self, result: Result, nested: Nested) -> Result:
        """A step stands for its nested builds: it reruns if their inputs change or their files go."""
        files, records = self._context.files, self._workspace.database.records
        inner = (path for name in sorted(nested.steps & records.keys()) for path in records[name].written)
        written = (path for path in (*result.written, *inner) if path in self._workspace.index.entries)
        places = {path: files.locate(path) for path in sorted(nested.paths) if files.digest(path)}
        outside = [path for path, place in places.items() if not place]
        is_known = result.reads is not None and not nested.volatile and not nested.failure
        return replace(
            result,
            written=list(dict.fromkeys(written)),
            reads=(*(result.reads or ()), *outside) if is_known else None,
            opened=result.opened.union(filter(None, places.values())),
            stateful=True,
            scopes=tuple(sorted(nested.scopes - {"", scope_of(self._plan.name)})),
        )

    def _keep_times(self, found: list[Change], folder: Path) -> None:
        """A rewound file that comes back the same keeps its time, unless it is there to say "I ran"."""
        stamps = () if self._unchanged or "_if_different" in self._plan.step.command else set(self._outputs())
        for position, change in enumerate(found):
            entry, mtime = self._rewound.get(change.path, (None, 0))
            if entry and entry == change.entry and entry.size and change.path not in stamps:
                os.utime(folder / change.path, ns=(0, mtime))
                found[position] = replace(change, mtime=mtime)

    def _before(self, found: list[Change], undo: Versions) -> Versions:
        """What the command saw at each path that it may have changed."""
        index = self._workspace.index
        hidden = (
            path
            for change in found
            if change.replaces or not change.entry
            for path in index.below(change.path)
        )
        paths = {*(change.path for change in found), *hidden}
        return {path: undo.get(path) or (index.entries.get(path), index.writer(path)) for path in paths}

    def _result(
        self,
        finished: Finished,
        layer: Path,
        found: Changes,
        before: Versions,
        written: list[str],
        deleted: dict[str, str],
    ) -> Result:
        plan, declared = self._plan, set(self._outputs())
        under = {}
        for path in () if plan.pure else (*written, *deleted):
            entry, owner = before.get(path, (None, ""))
            if entry and entry != FOLDER and owner != plan.name:
                under[path] = (entry, owner)
        opened = frozenset(self._opens.paths if self._opens else ())
        compiled = not plan.link and any(
            path.endswith(_COMPILED) and path not in declared for path in written
        )
        # A build tool keeps its objects up to date by itself. A script that calls the compiler does not.
        nested = compiled and bool(plan.make_jobs or any(path.endswith(_OF_BUILD_TOOLS) for path in opened))
        # Only making a repository writes its description.
        clones, checkouts = (
            {item.path.rpartition("/")[0] for item in found.unindexed if item.path.endswith(f"/.git/{name}")}
            for name in ("description", "HEAD")
        )
        stateful = nested or bool(checkouts - clones)
        if self._opens and not self._opens.complete:
            self._context.recorder.note(_UNWATCHED, warning=True)
        return Result(
            finished.output,
            "",
            self._reads(layer),
            written,
            deleted,
            under,
            opened,
            stateful,
            tuple(sorted(clones)),
            compiled=compiled,
            is_watched=bool(self._opens and self._opens.complete),
            peak=finished.peak,
        )

    async def _execute(
        self, plan: Plan, layer: Path, writable: Path, answer: Callable[[Call], Awaitable[Answer]]
    ) -> Finished:
        step, opens = plan.step, self._opens if plan.opaque else None
        response_file = writable / self._locate(step.rspfile) if step.rspfile else None
        if response_file:
            response_file.parent.mkdir(parents=True, exist_ok=True)
            response_file.write_bytes(os.fsencode(step.rspfile_content))
        try:
            argv = (*(HOLD if opens else ()), *self._argv(plan, layer))
            launch = self._context.launch(
                argv, layer, self._variables, writable == self._workspace.root, plan.folder
            )
            run = ShimServer(self._context, layer, answer).run if plan.opaque else run_process
            return await run(replace(launch, opens=opens, root=self._context.root), self._timeout)
        finally:
            if response_file:
                remove(response_file)

    def _argv(self, plan: Plan, layer: Path) -> tuple[str, ...]:
        """A link also lists what it read, and leaves a mark before its POST_BUILD commands start."""
        if not self._plan.link:
            return plan.argv
        link, toolchain, command = plan.link, plan.toolchain, plan.argv[2]
        if link:
            scratch = shlex.quote(self._context.scratch_of(layer))
            command = f"{command[: link.ends[-1]]} && : > {scratch}/{_LINKED}{command[link.ends[-1] :]}"
            if link.driver and toolchain and toolchain.lists_reads:
                end = link.driver.end
                command = f"{command[:end]} -Xlinker --dependency-file={scratch}/{_LINK_READS}{command[end:]}"
        return ("/bin/sh", "-c", f"ulimit -n {_MOST_OPEN_FILES}; {command}")

    def _failure(self, finished: Finished, layer: Path, left: dict[str, Entry]) -> Result | Dropped:
        in_linker = bool(self._plan.link) and not (layer / "scratch" / _LINKED).exists()
        if (in_linker or self._plan.stage == "compile") and symptoms.starved(
            finished.status, finished.output
        ):
            return for_want_of_memory(finished.peak, killed=True)
        return Result(finished.output, finished.reason, final=in_linker, left=left)

    def _reads(self, layer: Path) -> tuple[str, ...] | None:
        plan, files = self._plan, self._context.files
        reads: list[str] = []
        if plan.link:
            with contextlib.suppress(FileNotFoundError):
                names = link_line.read_dependencies(
                    os.fsdecode((layer / "scratch" / _LINK_READS).read_bytes())
                )
                folder = plan.link.driver.folder if plan.link.driver else plan.folder
                # LTO's temporary files are gone by now.
                reads += filter(files.digest, (posixpath.join(folder, name) for name in names))
                reads += linker_scripts.included(files, dict.fromkeys(reads), (folder, *plan.search))
            reads += plan.link.candidates
        if plan.step.depfile and (not plan.link or plan.step.rule == "CUSTOM_COMMAND"):
            try:
                text = os.fsdecode(files.read(posixpath.join(plan.folder, plan.step.depfile)))
                names = parse_depfile(text, lambda name: files.digest(posixpath.join(plan.folder, name)))
            except (OSError, ValueError):
                return None
            reads += (posixpath.join(plan.folder, name) for name in names)
        elif plan.stage == "compile":
            return None
        return tuple(dict.fromkeys(reads))

    def _is_private(self, path: str) -> bool:
        return is_private_to(self._context, self._plan, path)

    def _outputs(self) -> list[str]:
        return [path for output in self._plan.outputs if (path := place_of(self._context, output))]

    def _locate(self, path: str) -> str:
        return place_of(self._context, posixpath.join(self._plan.folder, path))


def is_private_to(context: Context, plan: Plan, path: str) -> bool:
    """Whether a file that this step wrote is of no concern to compiles."""
    return is_private(path) or (
        plan.stage == "link" and path in (place_of(context, each) for each in plan.outputs)
    )


def place_of(context: Context, path: str) -> str:
    """Where in the workspace a write to `path` lands. The last name may be a symlink, and is not followed."""
    folder, _, name = posixpath.normpath(path).rpartition("/")
    inside = context.files.locate(folder)
    return f"{inside}/{name}" if inside.partition("/")[0] in ("src", "build") else ""
