"""Runs a compile on a worker, and brings its outputs into the workspace."""

import contextlib
import os
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.action import reads as step_reads
from orchestrator.action.key import Variables
from orchestrator.action.model import Action, Changed, Result, Status, Uncacheable, Volatile, Writes
from orchestrator.compilers import nvcc
from orchestrator.compilers.compile_line import preprocessing, with_used_macros_hashed
from orchestrator.errors import ClusterError, DiskFullError
from orchestrator.executors.duplicates import first_success
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.proof import disagreement
from orchestrator.executors.shipping import Shipper
from orchestrator.executors.transactions import is_private_to
from orchestrator.executors.workers import Workers, shares_workspace
from orchestrator.observe.recorder import Recorder
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionCache
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import Entry, is_plain
from orchestrator.wire.jobs import KILLED, Job, JobResult, JournalPosition
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import is_private
from orchestrator.workspace.lock import LockHold

_COPIED_AT_ONCE = 1 << 20  # bytes; less is not worth a thread


class RemoteExecutor:
    def __init__(
        self,
        root: ExecutionRoot,
        fleet: Workers,
        recorder: Recorder,
        actions: ActionCache,
        listings: dict[str, str],
        uses_sccache: bool,
    ) -> None:
        """`listings` has the blob that lists each pinned toolchain, and is shared by all builds."""
        self._root = root
        self._fleet = fleet
        self._recorder = recorder
        self._actions = actions
        self._uses_sccache = uses_sccache
        self._shipper = Shipper(root, fleet, recorder, actions, listings)
        self._variables = Variables.for_compilers(root.environment)

    async def run(self, action: Action, options: RunOptions) -> Result:
        async with contextlib.AsyncExitStack() as stack:
            if shares_workspace(self._fleet, options.worker):
                await stack.enter_async_context(LockHold(self._root.workspace.lock, exclusive=False))
                options = replace(options, second_worker=None)
            result = await first_success(
                lambda worker: self._run(action, replace(options, worker=worker)), options
            )
            return await self._receive(action, result) if action.writes is Writes.COMMIT else result

    async def _receive(self, action: Action, result: Result) -> Result:
        outputs = result.changed.returned
        try:
            await receive(self._root, action, outputs, result.changed.appended)
        except BadBlobError as error:
            return Result(Status.WORKER_FAULT, reason=error.cause)
        index = self._root.workspace.index
        meanwhile = result.changed_meanwhile.union(index.changes_after(result.ended_at)).difference(outputs)
        return replace(
            result, changed=Changed(list(outputs)), changed_meanwhile=meanwhile, ended_at=index.position
        )

    async def _run(self, action: Action, options: RunOptions) -> Result:
        root, shipper, started = self._root, self._shipper, time.time_ns()
        index, is_remote = root.workspace.index, self._fleet.is_remote(options.worker)
        for path in (*action.inputs, *action.named):
            index.publish(root.files.locate(path))
        job: Job | None = self._job(action, options, is_remote)
        while job:  # Each further round has more of the files, or finds out which ones it lacks.
            shipment = await shipper.equip(replace(job, id=secrets.token_hex(16)), action, options.worker)
            sent_at, answer = index.position, await self._fleet.run(options.worker, shipment.job)
            if BadBlobError.WORDS in answer.fault:
                shipper.forget()
            if dropped := await unfinished(root, self._recorder, answer):
                return dropped
            reads = ReadSet(
                map(self._actions.group, answer.groups, answer.packed_groups), answer.unused_stamps
            )
            job = None if answer.differs else await shipper.amend(shipment, action, answer, reads)
        if dropped := await disagreement(root, action, shipment.job, answer, reads, sent_at, is_remote):
            return dropped
        outputs = {file.path: file.entry for file in answer.outputs}
        require_inside(outputs)
        may_lack_files = shipment.job.writes_anywhere and not shipment.supply
        return Result(
            Status.FAILED if answer.exit_status else Status.SUCCEEDED,
            answer.output,
            f"exit status {answer.exit_status}" if answer.exit_status else "",
            reads,
            Changed(returned=outputs, appended=answer.appended),
            uncacheable=Uncacheable.NO_OVERLAY if may_lack_files else None,
            volatile=_volatile(answer, reads),
            is_clock_checked=shipment.job.clock_check == "gcc",
            changed_meanwhile=frozenset(index.changes_after(sent_at)),
            ended_at=index.position,
            started=started,
            cache_hit=answer.cache_hit,
            bare=answer.bare,
            threads=options.threads,
            seconds=answer.seconds,
            held=answer.held,
            peak=answer.peak,
        )

    def _job(self, action: Action, options: RunOptions, is_remote: bool) -> Job:
        root, line, toolchain = self._root, action.compile, action.toolchain
        environment = root.environment
        tools = dict(toolchain.tools) if toolchain else {}
        tools |= {program: root.files.digest(program) for program in action.programs}
        threads = (f"--threads={options.threads}",) if options.threads else ()
        if added := " ".join((action.nvcc_flags, *(() if line else threads))).strip():
            flags = f"{nvcc.added_flags(environment.variables)[1]} {added}"
            environment = replace(environment, variables={**environment.variables, nvcc.APPENDED: flags})
        if not action.uncacheable:  # A wrapper is a script too.
            variables = {k: v for k, v in environment.variables.items() if k not in environment.for_scripts}
            environment = replace(environment, variables=variables, for_scripts=())
        if is_remote:
            environment = replace(environment, python="", toolchain="")
        elif root.request.python:
            environment = replace(environment, python=str(root.workspace.root / "python"))
        salt = "" if options.bare else self._cache_salt(action)
        is_gcc = bool(toolchain and toolchain.family == "gcc")
        rewritten = with_used_macros_hashed(action.argv, line.has_lines) if salt and line and is_gcc else None
        is_plain_compile = bool(line and action.stage == "compile" and not action.uncacheable)
        return Job(
            id="",
            build=self._recorder.id,
            step=action.label,
            needs=JournalPosition(root.workspace.name, "", 0),
            root=root.path,
            environment=environment,
            argv=(*(rewritten or action.argv), *(threads if line else ())),
            folder=action.folder,
            outputs=tuple(filter(None, map(root.place_of, action.outputs))),
            depend_file=action.depend_file,
            tools=tools,
            cache_salt=salt,
            preprocess=preprocessing(action.argv) if salt else (),
            hashes_lines=bool(salt and line and (line.has_lines or not rewritten)),
            recache=options.afresh,
            system_folders=toolchain.search if toolchain and is_remote else (),
            probe=(action.argv[0], *line.selecting, "-x", line.language) if line else (),
            slots=options.slots,
            memory=options.memory,
            traced=options.traced,
            writes_anywhere=bool(action.uncacheable or (line and line.scatters_files)),
            clock_check=_clock_check(action) if is_plain_compile else "",
            # Under LTO it is the link that assembles, and GCC would record the option for that.
            asks_assembler=is_plain_compile
            and is_gcc
            and not any(word.startswith("-flto") for word in action.argv),
        )

    def _cache_salt(self, action: Action) -> str:
        """What sccache leaves out of its key: the compiler's programs, the source's name, named files."""
        line, toolchain = action.compile, action.toolchain
        if not (self._uses_sccache and line and toolchain) or action.uncacheable or line.beyond_sccache:
            return ""
        if (
            line.has_lines and action.is_cuda
        ):  # sccache would put a random folder's name in the debug information.
            return ""
        named = map(self._root.files.digest, line.named)
        return digest_text(toolchain.fingerprint, self._variables.digest, action.folder, line.source, *named)


async def unfinished(root: ExecutionRoot, recorder: Recorder, answer: JobResult) -> Result | None:
    if answer.notice:
        recorder.note(answer.notice, warning=True)
    if answer.starved:
        return Result(Status.KILLED if answer.starved == KILLED else Status.EVICTED, peak=answer.peak)
    if answer.fault == DiskFullError.CAUSE:
        raise DiskFullError
    if BadBlobError.WORDS in answer.fault:
        workspace = root.workspace
        await in_thread(workspace.restock, workspace.index.entries.keys() - workspace.index.private)
    return Result(Status.WORKER_FAULT, reason=answer.fault) if answer.fault else None


def _clock_check(action: Action) -> str:
    family = action.toolchain.preprocessor if action.toolchain else ""
    return family if family == "gcc" or (action.compile and action.compile.language in ("c", "c++")) else ""


def _volatile(answer: JobResult, reads: ReadSet) -> Volatile | None:
    if answer.untraced:
        return Volatile.NO_TRACER
    if answer.uses_clock:
        return Volatile.CLOCK
    return None if step_reads.split(reads)[0] else Volatile.NO_DEPFILE


def require_inside(outputs: Iterable[str]) -> None:
    for path in outputs:
        if not (path.startswith(("src/", "build/")) and is_plain(path)) or ".git" in path.split("/"):
            raise ClusterError(f"a worker returned the output {path!r}, which is outside the workspace")


async def receive(
    root: ExecutionRoot,
    action: Action,
    outputs: Mapping[str, Entry],
    appended: Collection[str] = (),
    is_hit: bool = False,
) -> None:
    """Copy a step's outputs from the store into the workspace: all of them, or none.

    The `appended` ones go to the end of the workspace's file, to which other steps may have added meanwhile.
    """
    workspace = root.workspace
    require_inside(outputs)
    now, due = time.time_ns(), dict(outputs)
    if is_hit and root.sandbox.has_overlays:  # If its link is a hit too, nothing reads an object.
        unread = [path for path, entry in outputs.items() if entry.is_file and is_private(path)]
        if missing := workspace.blobs.find_missing(outputs[path].content for path in unread):
            raise BadBlobError(missing[0])
        for path in unread:
            del due[path]
    copy = partial(workspace.blobs.copy_all_out, [(entry, now) for entry in due.values()])
    small = sum(entry.size for entry in due.values()) < _COPIED_AT_ONCE
    for file, (path, entry) in zip(copy() if small else await in_thread(copy), due.items(), strict=True):
        if path in appended and (earlier := workspace.index.entries.get(path)) and earlier.is_file:
            Path(file).write_bytes((workspace.root / path).read_bytes() + Path(file).read_bytes())
            os.utime(file, ns=(0, now))
            entry = workspace.blobs.put_file(file, os.lstat(file))
        workspace.move_in(file, path, entry, now, action.name, is_private_to(root, action, path))
    for path in outputs.keys() - due.keys():
        workspace.put_unwritten(path, outputs[path], now, action.name, True)
