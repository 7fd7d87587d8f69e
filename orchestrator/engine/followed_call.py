"""A call that runs inside its caller, with a trace of its own. The stand-in can later repeat what it did."""

import os
import posixpath
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.action import reads as step_reads
from orchestrator.action.lasting import left_on_the_machine
from orchestrator.action.observations import Contents, Fact
from orchestrator.engine.children import Children
from orchestrator.engine.engine import Engine
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims.program_server import Exit, FileChange, ProgramCall
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import in_thread
from orchestrator.sandbox.tracer import Trace
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.folders import remove
from orchestrator.store.read_sets import PathGroup
from orchestrator.store.space import is_nearly_full
from orchestrator.store.tree import FOLDER, Entry
from orchestrator.workspace import effects
from orchestrator.workspace.caller_view import CallerView
from orchestrator.workspace.effects import Effects, usual_mode
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import FileView
from orchestrator.workspace.workspace import INDEXED

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


class CallView(FileView):
    """The caller's files as they were when the view was made."""

    def __init__(self, root: ExecutionRoot, caller: CallerView) -> None:
        super().__init__(root)
        self.root, self.caller = root, caller
        self._is_earlier = True
        self._start = len(caller.history)
        self._earlier: dict[str, Entry | None] = {}

    def changed(self) -> Mapping[str, Entry | None]:
        """Since then, with what was there."""
        news = self.caller.history[self._start :]
        self._start += len(news)
        for place, entry in news:
            self._earlier.setdefault(place, entry)
        return self._earlier

    def entry(self, place: str, fact: str) -> Entry | None:
        return self._earlier[place] if place in self._earlier else self.caller.entry(place)

    async def observed(self, groups: Sequence[PathGroup]) -> list[Contents]:
        await self.prepare(groups)
        self.changed()
        return self.observe(groups)

    def _children(self, folder: str) -> Iterable[str]:
        others = (
            place for place in (*self._earlier, *self.caller.libraries) if place.rpartition("/")[0] == folder
        )
        return {*self._index.children(folder), *others}


@dataclass(frozen=True)
class Followed:
    effects: Effects
    reads: set[str]
    trace: Trace


class FollowedCalls:
    """Those of one attempt."""

    def __init__(self, engine: Engine, children: Children) -> None:
        self._engine = engine
        self.children = children
        self._root: ExecutionRoot | None = None
        self._written_outside = 0

    async def view(self, call: ProgramCall, caller: Caller) -> CallView | None:
        """None where calls cannot be told apart from their caller."""
        outer = self._engine.root
        if not outer.place_of(f"{call.folder}/_"):
            return None
        if not (files := await caller.view(call)):
            return None
        own = f"{outer.path}/"
        written = sum(path.startswith(own) and "/__pycache__" not in path for path in files.written_outside)
        if not self._root or written != self._written_outside:
            self._root, self._written_outside = outer.nested(outer.request, files.workspace), written
        return CallView(self._root, files)

    async def follow(
        self, call: ProgramCall, caller: Caller, view: CallView, is_alone: bool
    ) -> Followed | None:
        """Lets it run. None if what it did cannot be repeated."""
        children, started = self.children, time.time_ns()
        answered, asked_for = len(children.answered), (len(children.steps), len(children.folders))
        if not (finish := await caller.follow(call)) or not (exit := await call.follow(is_alone)):
            return None
        if not await caller.view(call) or asked_for != (len(children.steps), len(children.folders)):
            return None
        trace = finish()
        if trace.is_partial or trace.was_killed or trace.uses_ptrace or trace.refused_moves:
            return None
        sandbox = view.root.sandbox
        if not sandbox.has_overlays and left_on_the_machine(trace, view.root.files, sandbox.hidden):
            return None
        reads = await in_thread(step_reads.of_trace, trace, view.root.files)
        reads.update(children.answered[answered:])
        moved = (path for each in trace.by_class.values() for path in each.moved)
        own = set(map(view.caller.place_of, (*trace.written, *moved))) - {"", *INDEXED}
        if _uses_temporary_files(trace, view.root) or _was_raced(view, own, reads):
            return None
        if "\0" in exit.output + exit.errors or is_nearly_full(caller.scratch):
            return None
        created = set(map(view.caller.place_of, trace.created))
        kept = {place for place in own - created if view.entry(place, Fact.KIND) == FOLDER}
        found = await in_thread(view.caller.store, own - kept)
        gone = (place for place, entry in view.changed().items() if entry and not view.caller.entry(place))
        left = effects.describe(
            {**{place: None for place in gone if _is_below(place, own)}, **found}, started
        )
        seconds = (time.time_ns() - started) / 1e9
        return Followed(Effects(left, exit.output, exit.errors, exit.status, seconds), reads, trace)

    async def repeat(
        self, call: ProgramCall, caller: Caller, left: Effects, rename: Callable[[bytes], bytes] | None = None
    ) -> bool:
        """Whether the stand-in has been told to. `rename` is applied to every name and text."""
        root, folder = self._engine.root, caller.scratch / secrets.token_hex(8)
        blobs, now = root.workspace.blobs, time.time_ns()

        def text(stored: str) -> str:
            return os.fsdecode(rename(os.fsencode(stored))) if rename else stored

        def lay_out() -> list[FileChange]:
            folder.mkdir()
            gone = sorted(left.files.keys() - left.entries.keys(), reverse=True)
            changes = [FileChange("remove", text(f"{root.path}/{place}")) for place in gone]
            for number, (place, entry) in enumerate(left.entries.items()):
                path, state = text(f"{root.path}/{place}"), left.files[place]
                if not entry.is_file:
                    changes.append(FileChange("mkdir" if entry == FOLDER else "link", path, entry.content))
                    continue
                if rename:
                    (folder / str(number)).write_bytes(rename(blobs.get(entry.content)))
                else:
                    os.rename(blobs.copy_out(entry, 0), folder / str(number))
                seconds, nanoseconds = divmod(state.mtime_at(now), 10**9)
                details = f"{state.mode or usual_mode(entry.kind):o} {seconds} {nanoseconds}"
                changes.append(
                    FileChange("copy", path, f"{caller.scratch_seen_at}/{folder.name}/{number}", details)
                )
            return changes

        try:
            call.finish(Exit(left.status, text(left.output), text(left.errors)), await in_thread(lay_out))
            await call.ended()
        except BadBlobError:
            return False
        finally:
            remove(folder)
        return True


def _is_below(place: str, tops: set[str]) -> bool:
    while place and place not in tops:
        place = place.rpartition("/")[0]
    return bool(place)


def _was_raced(view: CallView, own: set[str], reads: Iterable[str]) -> bool:
    """Whether another of the caller's processes has changed a file that it looked at."""
    if not (others := {place for place in view.changed() if not _is_below(place, own)}):
        return False
    folders = {place.rpartition("/")[0] for place in others}
    return any(
        view.root.files.locate(path) in (folders if fact == Fact.NAMES else others)
        for fact, path in step_reads.parsed(reads)
    )


def _uses_temporary_files(trace: Trace, root: ExecutionRoot) -> bool:
    """Of its caller's, which no view shows. A random name at the top of such a folder is none."""
    for accesses in trace.by_class.values():
        nested = (path for path in accesses.missed if posixpath.dirname(path) not in _TEMPORARY)
        for path in (*accesses.read, *accesses.sized, *accesses.found, *accesses.moved, *nested):
            if path.startswith(_TEMPORARY) and within(path, _TEMPORARY) and path not in _TEMPORARY:
                is_mounted = any(
                    each.startswith(f"{path}/") or path.startswith(each) for each in root.visible
                )
                if not (is_mounted or _is_below(path, trace.created)):
                    return True
    return False
