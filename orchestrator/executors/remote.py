"""An attempt on a worker, and the outputs that come back from one or from the action cache."""

import os
import secrets
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.compilers import lexical, nvcc
from orchestrator.context import Context
from orchestrator.errors import ClusterError, DiskFullError
from orchestrator.executors.attempts import Dropped, Result, for_want_of_memory
from orchestrator.executors.local import is_private_to, place_of
from orchestrator.executors.proof import disagreement
from orchestrator.executors.shipping import Shipper
from orchestrator.rules.compile_line import preprocessing, with_used_macros_hashed
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Start
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import ReadSet
from orchestrator.store.tree import Entry, is_plain
from orchestrator.wire.jobs import KILLED, Job, JobResult, JournalPosition

_COPIED_AT_ONCE = 1 << 20  # bytes; less is not worth a thread


async def run_job(
    context: Context, shipper: Shipper, plan: Plan, start: Start, variables_digest: str, afresh: bool
) -> Result | Dropped:
    """`variables_digest` covers those that a compiler may read. `afresh` makes sccache replace its entry."""
    index, is_remote = context.workspace.index, context.fleet.is_remote(start.place)
    for path in (*plan.inputs, *plan.named):
        index.publish(context.files.locate(path))
    job: Job | None = replace(
        _job(context, plan, variables_digest, is_remote, afresh), slots=start.slots, memory=start.memory
    )
    while job:  # Each further round has more of the files, or finds out which ones it lacks.
        shipment = await shipper.equip(replace(job, id=secrets.token_hex(16)), plan, start.place)
        sent_at, answer = index.position, await context.fleet.run(start.place, shipment.job)
        if dropped := await _unfinished(context, shipper, answer):
            return dropped
        reads = ReadSet(map(context.actions.group, answer.groups, answer.packed_groups))
        job = None if answer.differs else await shipper.amend(shipment, plan, answer, reads)
    if dropped := await disagreement(context, plan, shipment.job, answer, reads, sent_at, is_remote):
        return dropped
    if answer.exit_status:
        changed_meanwhile = frozenset(index.changes_after(sent_at))
        return Result(
            answer.output, f"exit status {answer.exit_status}", reads, changed_meanwhile=changed_meanwhile
        )
    outputs = {file.path: file.entry for file in answer.outputs}
    try:
        await receive(context, plan, outputs, answer.appended)
    except BadBlobError as error:
        return Dropped(error.cause, fault=True)
    changed_meanwhile = frozenset(index.changes_after(sent_at)).difference(outputs)
    return Result(
        answer.output,
        "",
        reads or None,
        list(outputs),
        changed_meanwhile=changed_meanwhile,
        cache_hit=answer.cache_hit,
        bare=answer.bare,
        seconds=answer.seconds,
        peak=answer.peak,
    )


async def _unfinished(context: Context, shipper: Shipper, answer: JobResult) -> Dropped | None:
    if answer.notice:
        context.recorder.note(answer.notice, warning=True)
    if answer.starved:
        return for_want_of_memory(answer.peak, killed=answer.starved == KILLED)
    if answer.fault == DiskFullError.CAUSE:
        raise DiskFullError
    if BadBlobError.WORDS in answer.fault:
        shipper.forget()
        index = context.workspace.index
        await in_thread(context.workspace.restock, index.entries.keys() - index.private)
    return Dropped(answer.fault, fault=True) if answer.fault else None


async def receive(
    context: Context, plan: Plan, outputs: Mapping[str, Entry], appended: Collection[str] = ()
) -> None:
    """Copy a step's outputs from the store into the workspace: all of them, or none.

    The `appended` ones go to the end of the workspace's file, to which other steps may have added meanwhile.
    """
    workspace = context.workspace
    for path in outputs:
        if not (path.startswith(("src/", "build/")) and is_plain(path)) or ".git" in path.split("/"):
            raise ClusterError(f"a worker returned the output {path!r}, which is outside the workspace")
    now = time.time_ns()

    def copy() -> list[str]:
        return [workspace.blobs.copy_out(entry, now) for entry in outputs.values()]

    small = sum(entry.size for entry in outputs.values()) < _COPIED_AT_ONCE
    for file, (path, entry) in zip(copy() if small else await in_thread(copy), outputs.items(), strict=True):
        if path in appended and (earlier := workspace.index.entries.get(path)) and earlier.is_file:
            Path(file).write_bytes((workspace.root / path).read_bytes() + Path(file).read_bytes())
            os.utime(file, ns=(0, now))
            entry = workspace.blobs.put_file(file, os.lstat(file))
        workspace.move_in(file, path, entry, now, plan.name, is_private_to(context, plan, path))


def _job(context: Context, plan: Plan, variables_digest: str, is_remote: bool, afresh: bool) -> Job:
    environment = context.environment
    tools = dict(plan.toolchain.tools) if plan.toolchain else {}
    tools |= {program: context.files.digest(program) for program in plan.programs}
    if plan.nvcc_flags:
        flags = f"{nvcc.added_flags(environment.variables)[1]} {plan.nvcc_flags}"
        environment = replace(environment, variables={**environment.variables, nvcc.APPENDED: flags})
    if not plan.uncacheable:  # A wrapper is a script too.
        variables = {k: v for k, v in environment.variables.items() if k not in environment.for_scripts}
        environment = replace(environment, variables=variables, for_scripts=())
    if is_remote:
        environment = replace(environment, python="", toolchain="")
    elif context.request.python:
        environment = replace(environment, python=str(context.workspace.root / "python"))
    salt = _cache_salt(context, plan, variables_digest)
    line, is_gcc = plan.compile, plan.toolchain and plan.toolchain.family == "gcc"
    rewritten = with_used_macros_hashed(plan.argv, line.has_lines) if salt and line and is_gcc else None
    return Job(
        id="",
        build=context.recorder.id,
        step=plan.label,
        needs=JournalPosition(context.workspace.name, "", 0),
        root=context.root,
        environment=environment,
        argv=rewritten or plan.argv,
        folder=plan.folder,
        outputs=tuple(place for path in plan.outputs if (place := place_of(context, path))),
        depend_file=plan.depend_file,
        tools=tools,
        cache_salt=salt,
        preprocess=preprocessing(plan.argv) if salt else (),
        hashes_lines=bool(salt and line and (line.has_lines or not rewritten)),
        recache=afresh,
        system_folders=plan.toolchain.search if plan.toolchain and is_remote else (),
        probe=(plan.argv[0], *plan.compile.selecting, "-x", plan.compile.language) if plan.compile else (),
    )


def _cache_salt(context: Context, plan: Plan, variables_digest: str) -> str:
    """What sccache leaves out of its key: the compiler's inner programs, the source's name, named files."""
    line, toolchain = plan.compile, plan.toolchain
    if not (context.uses_sccache and line and toolchain) or plan.uncacheable or line.beyond_sccache:
        return ""
    if line.has_lines and plan.is_cuda:  # sccache would put a random folder's name in the debug information.
        return ""
    if lexical.of_defines(line.defines).embeds_any:  # The worker looks for that only in files.
        return ""
    named = map(context.files.digest, line.named)
    return digest_text(toolchain.fingerprint, variables_digest, plan.folder, line.source, *named)
