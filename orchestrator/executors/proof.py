"""Checks that a worker compiled what the coordinator would have."""

from orchestrator.action.model import Action, Result, Status, Writes
from orchestrator.action.observations import checksums_of, differing, digest_of
from orchestrator.action.reads import parsed, split, to_compare
from orchestrator.sandbox import overlay, symptoms
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import run_process
from orchestrator.store.read_sets import ReadSet
from orchestrator.wire.jobs import Job, JobResult
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.index import basename


async def disagreement(
    root: ExecutionRoot,
    action: Action,
    job: Job,
    answer: JobResult,
    reads: ReadSet,
    sent_at: int,
    remote: bool,
) -> Result | None:
    """A result counts only if the worker read, and failed to find, exactly what the coordinator would."""
    files, observer, (compiled, traced) = root.files, root.workspace.observer, split(reads)
    index, differs = root.workspace.index, Status.WORKER_DIFFERS if remote else Status.WORKER_FAULT
    if answer.differs:
        return Result(differs, reason=answer.differs)

    def first_difference() -> str:
        contents = observer.contents(files, compiled)
        contents += (to_compare(files, group, job.environment.mounts) for group in traced)
        if digest_of(contents) == answer.contents:
            return ""
        ours, theirs = differing(reads.groups, checksums_of(contents), reads.groups, answer.checksums)
        unequal = parsed(read for read in ours if ours[read] != theirs.get(read))
        return next((path for _, path in unequal), action.source)

    await observer.prepare(files, compiled, action.header_search)
    if path := first_difference():
        files.forget_outside()
        path = first_difference()
    if path:
        if index.changed_after(place := files.locate(path), sent_at):
            return Result(Status.RACED, reason=f"{path} changed meanwhile")
        return Result(
            Status.WORKER_FAULT if place else differs, reason=f"its {path} differs from the coordinator's"
        )
    if not remote:
        return None
    ours = observer.system_headers(files, compiled, job.system_folders)
    unequal = ours.symmetric_difference(answer.system_headers)
    if path := min((each for each in unequal if not within(each, job.outside)), default=""):
        what = f"lacks {path}" if path in ours else f"has {path}, which the coordinator lacks"
        return Result(differs, reason=f"it {what}")
    # A compiler that misses a header lists nothing, and one that crashes blames no line. Only a trial here
    # shows whose fault that is.
    is_blamed = bool(compiled) and symptoms.blames_source(answer.output)
    if answer.exit_status and not is_blamed and action.writes is Writes.COMMIT:
        await root.workspace.write_out()
        with overlay.temporary(root.workspace.scratch) as layer:
            trial = await run_process(root.launch_action(action, layer))
        if not trial.status:
            sought = {basename(path) for _, path in parsed(reads)}
            if not sought.isdisjoint(map(basename, index.changes_after(sent_at))):
                return Result(Status.RACED, reason="a generator has since made what it lacked")
            lines = answer.output.strip().splitlines() or [f"exit status {answer.exit_status}"]
            line = next((line for line in lines if "error" in line), lines[-1])
            return Result(differs, reason=f"it fails where the coordinator does not: {line[:300]}")
    return None
