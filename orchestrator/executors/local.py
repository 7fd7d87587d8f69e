"""Runs an action on the coordinator, under the tracer."""

import asyncio
import contextlib
import logging
import os
import posixpath
import re
import resource
import shlex
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from orchestrator.action import reads
from orchestrator.action.lasting import edits_repositories, left_on_the_machine, why_unshared
from orchestrator.action.model import Action, Changed, Result, Status, Uncacheable, Unshared, Volatile, Writes
from orchestrator.compilers.depfile import parse_depfile
from orchestrator.compilers.toolchain import is_opaque_script
from orchestrator.errors import DiskFullError
from orchestrator.executors.caller import Caller
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.shims.program_server import ProgramCall, StandInLibrary
from orchestrator.executors.shims.shim_server import Answer, Call, ShimServer
from orchestrator.executors.transactions import InPlace, OnOverlay, Transaction
from orchestrator.sandbox import affinity, overlay, tracer
from orchestrator.sandbox.host_view import TEMPORARY, within
from orchestrator.sandbox.process import Finished
from orchestrator.sandbox.threads import in_thread, run_process
from orchestrator.sandbox.tracer import LIBRARY, Trace
from orchestrator.store.folders import remove
from orchestrator.store.space import is_nearly_full
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.lock import LockHold

T = TypeVar("T")
_log = logging.getLogger(__name__)
_LINKED = "linked"
_MOST_OPEN_FILES = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1 << 20)  # A linker opens every object.
_KILLED = 128 + 9
_KEPT: dict[Writes, Callable[[str], bool]] = {
    Writes.DISCARD: lambda _: False,
    Writes.RETURN: lambda _: True,
    Writes.RETURN_WHEELS: lambda path: path.endswith(".whl"),
}


class LocalExecutor:
    def __init__(self, root: ExecutionRoot, stand_in: StandInLibrary) -> None:
        self._root = root
        self._stand_in = stand_in

    async def run(self, action: Action, options: RunOptions) -> Result:
        root = self._root
        in_place = not action.tree and bool(
            options.mode.in_place or options.absorb or not root.sandbox.has_overlays
        )
        is_traced = root.sandbox.tracer.program and not options.mode.untraced
        is_wanted = options.answer_program or root.second_run_since
        stand_in = await self._stand_in.for_build(root) if is_traced and is_wanted else b""
        async with LockHold(root.workspace.lock, exclusive=in_place and not action.pure) as hold:
            if not action.tree:
                await root.workspace.write_out()
            layer = options.layer or overlay.create(root.workspace.scratch)
            try:
                kind = InPlace if in_place else Transaction if action.tree else OnOverlay
                return await _Attempt(
                    root, action, options, kind(root, action, options, layer), layer, hold
                ).run(stand_in)
            finally:
                if not options.layer:
                    await in_thread(remove, layer)


class _CallsNinjaError(Exception):
    """An overlay would hide the nested build's files from its caller."""


class _Attempt:
    def __init__(
        self,
        root: ExecutionRoot,
        action: Action,
        options: RunOptions,
        transaction: Transaction,
        layer: Path,
        hold: LockHold,
    ) -> None:
        self._root = root
        self._action = action
        self._options = options
        self._transaction = transaction
        self._layer = layer
        self._hold = hold
        self._started = self._ended_at = 0
        self._calls = 0  # of ninja, which are under way
        self._handing_over = asyncio.Lock()
        compilers, mode = action.toolchain.tools if action.toolchain else (), options.mode
        self._trace = tracer.TraceReader(layer / "scratch", action.folder, reads.classifier(compilers))
        # A user's check may be long, and must not have to run twice.
        is_held = root.sandbox.tracer.program and not (
            mode.untraced or mode.keeps_cores or action.environment
        )
        self._cores = affinity.usable_cores() if is_held else frozenset()
        self._caller = Caller(root, layer, self._trace, transaction.seeded, mode.keeps_jobs)

    async def run(self, stand_in: bytes) -> Result:
        """`stand_in` is the library that hands over its calls of compilers, if it gets one."""
        transaction, mode, began = self._transaction, self._options.mode, time.monotonic()
        await transaction.begin()
        started = self._started = time.time_ns()
        try:
            finished = await self._execute(stand_in)
            await self._hold.acquire()
            trace = await in_thread(self._timed, self._trace.finish)
        except _CallsNinjaError:
            reason = "it starts a nested build, which an overlay would hide"
            return Result(Status.NEEDS_MODE, reason=reason, mode=replace(mode, in_place=True))
        except BaseException:
            if transaction.in_place:
                await self._hold.acquire()
                await transaction.roll_back()
            raise
        is_full = bool(finished.status) and is_nearly_full(self._layer)
        result = await self._conclude(finished, trace)
        self._look_again(trace)
        root = self._root
        if not self._action.pure and (not trace or edits_repositories(trace, root.files, root.repositories)):
            root.workspace.git_answers.is_edited = True
        if is_full:
            raise DiskFullError
        return replace(
            result,
            output=finished.output,
            changed_meanwhile=transaction.changed_meanwhile,
            ended_at=self._ended_at,
            started=started,
            seconds=time.monotonic() - began - finished.waited,
            waited=finished.waited,
            peak=finished.peak,
        )

    async def _conclude(self, finished: Finished, trace: Trace | None) -> Result:
        action, transaction = self._action, self._transaction
        if trace and not finished.timed_out and (rerun := self._with_other_mode(finished, trace)):
            await transaction.roll_back(_KEPT[Writes.DISCARD])
            return rerun
        if finished.status:
            is_killed = not finished.timed_out and (
                finished.status == _KILLED or bool(trace and trace.was_killed)
            )
            returned = await transaction.roll_back()
            return replace(
                await self._observed(trace),
                status=Status.KILLED if is_killed else Status.FAILED,
                reason=finished.reason,
                changed=Changed(returned=returned),
                final=bool(action.link_ends_at) and not (self._layer / "scratch" / _LINKED).exists(),
            )
        if action.writes is not Writes.COMMIT:
            changed = Changed(returned=await transaction.roll_back(_KEPT[action.writes]))
        elif committed := await transaction.commit():
            changed = committed
        else:
            return Result(Status.RACED, reason="another step wrote one of its files meanwhile")
        return replace(await self._observed(trace), changed=changed)

    async def _execute(self, stand_in: bytes) -> Finished:
        root, action, options, layer = self._root, self._action, self._options, self._layer
        in_place, scratch = self._transaction.in_place, root.sandbox.scratch_of(layer)
        argv = action.argv
        if end := action.link_ends_at:  # It leaves a mark before its POST_BUILD commands start.
            mark = f" && : > {shlex.quote(scratch)}/{_LINKED}"
            argv = (*argv[:2], f"ulimit -n {_MOST_OPEN_FILES}; {argv[2][:end]}{mark}{argv[2][end:]}")
        variables, preload = dict(action.variables), ""
        if action.name:
            variables["ORCH_ATTEMPT"] = str(options.number)
        if stand_in and not re.search(r"[\s:]", scratch):  # The loader splits its list at those.
            (layer / "scratch" / LIBRARY).write_bytes(stand_in)
            preload = f"{root.environment.variables.get('LD_PRELOAD', '')} {scratch}/{LIBRARY}".strip()
            variables |= {"ORCH_CALLS": scratch} if options.answer_program else {}
            variables |= {"ORCH_SINCE": str(root.second_run_since)} if root.second_run_since else {}
        if not options.mode.untraced:
            argv = tuple(root.sandbox.tracer.command(argv, scratch, preload=preload, cores=self._cores))
        with contextlib.ExitStack() as stack:
            stack.callback(self._caller.close)
            temporary, answer_program = None, self._answer_program if "ORCH_CALLS" in variables else None
            if options.mode.shared_tmp and in_place:
                temporary = Path(tempfile.mkdtemp(prefix="tmp", dir=root.workspace.root))
                stack.callback(remove, temporary)
            if action.response_file:
                path, text = action.response_file
                file = (root.workspace.root if in_place else layer / "upper") / root.place_of(path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode(text))
                stack.callback(remove, file)
            launch = root.launch_action(
                replace(action, argv=argv, variables=variables), layer, in_place, temporary
            )
            server = ShimServer(layer, self._answer if options.answer else None, answer_program)
            run = server.run if options.answer or answer_program else run_process
            is_too_large = root.sandbox.container.lacks_room_for
            launch = replace(launch, listener=options.listener, is_too_large=is_too_large, cores=self._cores)
            return await run(launch, options.timeout)

    async def _answer(self, call: Call) -> Answer:
        """The command gives the workspace up while its builds run."""
        transaction, answer = self._transaction, self._options.answer
        assert answer
        if self._root.files.locate(call.folder).partition("/")[0] not in ("src", "build"):
            return await answer(call)
        if not isinstance(transaction, InPlace):
            raise _CallsNinjaError
        async with self._handing_over:
            self._calls += 1
            await self._hold.acquire()
            await transaction.pause()
            self._look_again(None)
            if await self._caller.may_have_changed_git():
                self._root.workspace.git_answers.is_edited = True
            self._hold.release()
        answered = await answer(call)
        await self._root.workspace.write_out()
        async with self._handing_over:
            self._calls -= 1
            if not self._calls:
                await self._hold.acquire()
                transaction.resume()
        return answered

    async def _answer_program(self, call: ProgramCall) -> None:
        assert self._options.answer_program
        await self._options.answer_program(call, self._caller)

    def _timed(self, read: Callable[[], T]) -> T:
        started, value = time.thread_time(), read()
        _log.debug("reading a trace took %.4f s of CPU", time.thread_time() - started)
        return value

    def _with_other_mode(self, finished: Finished, trace: Trace) -> Result | None:
        """If the tracer or the sandbox has stood in the command's way, even where it hid the error."""
        mode, own = self._options.mode, [self._root.path]
        moves = (
            () if self._action.tree or not self._root.sandbox.has_overlays else trace.refused_moves.items()
        )
        ends = [
            [within(path, own) for path in move]
            for move in moves
            if all(within(path, [*own, *TEMPORARY]) for path in move)
        ]
        if trace.uses_ptrace or (trace.wanted_io_uring and finished.status):
            why = Volatile.PTRACE if trace.uses_ptrace else Volatile.IO_URING
            mode, reason = replace(mode, untraced=why), f"it {why}"
        elif finished.status and self._caller.got_unasked_jobs:
            mode, reason = (
                replace(mode, keeps_jobs=True),
                "it failed while make had more jobs than it asks for",
            )
        elif trace.recounted_cores and self._cores:
            mode, reason = replace(mode, keeps_cores=True), "it manages its own cores"
        elif any(one != other for one, other in ends) and not mode.shared_tmp:
            mode = replace(mode, in_place=True, shared_tmp=True)
            reason = "it renames a file between /tmp and the workspace"
        elif any(map(all, ends)) and not self._transaction.in_place:
            mode, reason = replace(mode, in_place=True), "it renames a folder, which an overlay forbids"
        else:
            return None
        return Result(Status.NEEDS_MODE, reason=reason, mode=mode)

    async def _observed(self, trace: Trace | None) -> Result:
        action, files, mode = self._action, self._root.files, self._options.mode
        self._ended_at = self._root.workspace.index.position
        if not trace or trace.is_partial:
            return Result(
                mode=mode, volatile=Volatile.UNDUMPABLE if trace else mode.untraced or Volatile.NO_TRACER
            )
        depfile = self._depfile()
        if self._options.absorb:  # What it wrote over must not have changed either.
            trace.by_class[None].read.update(path for path in trace.written if files.relative(path))
        found = await in_thread(
            self._timed, partial(reads.of_trace, trace, files, depfile, bool(self._options.absorb))
        )
        if action.response_file:
            found.discard(f"content:{action.response_file[0]}")
        is_wrapped = action.pure and any(is_opaque_script(files, path) for path in trace.programs)
        keeps_writes = action.writes is Writes.COMMIT and not action.tree
        result = Result(
            observed=[*depfile, *found],
            written_outside=frozenset(path for path in trace.written if not files.relative(path)),
            uncacheable=Uncacheable.WRAPPED if is_wrapped else None,
            unshared=why_unshared(trace, files, keeps_writes, bool(self._root.second_run_since)),
            volatile=Volatile.NO_DEPFILE if action.source and not depfile else None,
            mode=mode,
        )
        return result if self._root.sandbox.has_overlays else await in_thread(self._unconfined, result, trace)

    def _unconfined(self, result: Result, trace: Trace) -> Result:
        """With no overlay, only the trace shows what else a step has written, or another beside it."""
        root, action = self._root, self._action
        if left_on_the_machine(trace, root.files, root.sandbox.hidden):
            result = replace(result, unshared=result.unshared or Unshared.OUTSIDE)
        if not action.pure:
            return result
        others = set(map(root.place_of, trace.written)).difference(map(root.place_of, action.outputs), [""])
        if result.unshared is Unshared.OUTSIDE or any(
            os.path.lexists(root.workspace.root / place) for place in others
        ):
            result = replace(result, uncacheable=result.uncacheable or Uncacheable.NO_OVERLAY)
        for path in set(reads.paths_read(result.observed)) - trace.written:
            with contextlib.suppress(OSError):
                if root.files.locate(path) and os.stat(path).st_ctime_ns > self._started:
                    return replace(result, volatile=Volatile.BEING_WRITTEN)
        return result

    def _depfile(self) -> list[str]:
        files, folder = self._root.files, self._action.folder
        try:
            text = os.fsdecode(files.read(self._action.depfile)) if self._action.depfile else ""
            names = (
                parse_depfile(text, lambda name: files.digest(posixpath.join(folder, name))) if text else []
            )
        except (OSError, ValueError):
            return []
        return [posixpath.join(folder, name) for name in names]

    def _look_again(self, trace: Trace | None) -> None:
        """No index tells what it changed in HOME, in its Python or, with no sandbox, anywhere else."""
        root = self._root
        unindexed = [f"{root.path}/home", f"{root.path}/python"]
        if not trace or trace.is_partial:
            return root.files.look_again(unindexed)
        written = [
            path for path in trace.written if not root.files.relative(path) and "/__pycache__" not in path
        ]
        folders = {top for top in unindexed if any(path.startswith(f"{top}/") for path in written)}
        if not root.sandbox.has_overlays:
            lasting = (path for path in written if os.path.lexists(path) or root.files.is_seen(path))
            folders.update(
                os.path.dirname(path) for path in lasting if not within(path, [*root.sandbox.hidden, "/dev"])
            )
        return root.files.look_again(folders)
