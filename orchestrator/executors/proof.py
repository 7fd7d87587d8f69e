"""Checks that a worker compiled what the coordinator would have."""

from orchestrator.action.observations import checksums_of, differing, digest_of
from orchestrator.context import Context
from orchestrator.executors.attempts import Dropped
from orchestrator.rules.plan import Plan
from orchestrator.sandbox import overlay, symptoms
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import run_process
from orchestrator.store.read_sets import ReadSet
from orchestrator.wire.jobs import Job, JobResult
from orchestrator.workspace.index import basename


async def disagreement(
    context: Context, plan: Plan, job: Job, answer: JobResult, reads: ReadSet, sent_at: int, remote: bool
) -> Dropped | None:
    """A result counts only if the worker read, and failed to find, exactly what the coordinator would."""
    files, observer = context.files, context.workspace.observer
    if answer.differs:
        return Dropped(answer.differs, fault=True, differs=remote)

    def first_difference() -> str:
        contents = observer.contents(files, reads)
        if digest_of(contents) == answer.contents:
            return ""
        ours, theirs = differing(reads.groups, checksums_of(contents), reads.groups, answer.checksums)
        return next((path for path in ours if ours[path] != theirs.get(path)), plan.source)

    await observer.prepare(files, reads, plan.header_search)
    if path := first_difference():
        files.forget_outside()
        path = first_difference()
    if path:
        if context.workspace.index.changed_after(files.locate(path), sent_at):
            return Dropped(f"{path} changed meanwhile")
        differs = remote and not files.locate(path)
        return Dropped(f"its {path} differs from the coordinator's", fault=True, differs=differs)
    if not remote:
        return None
    ours = observer.system_headers(files, reads, job.system_folders)
    unequal = ours.symmetric_difference(answer.system_headers)
    if path := min((each for each in unequal if not within(each, job.outside)), default=""):
        what = f"lacks {path}" if path in ours else f"has {path}, which the coordinator lacks"
        return Dropped(f"it {what}", fault=True, differs=True)
    # A compiler that misses a header lists nothing, and one that crashes blames no line. Only a trial here
    # shows whose fault that is.
    if answer.exit_status and not (reads and symptoms.blames_source(answer.output)):
        with overlay.temporary(context.workspace.scratch) as layer:
            trial = await run_process(context.launch(plan.argv, layer, folder=plan.folder))
        if not trial.status:
            changed = context.workspace.index.changes_after(sent_at)
            if any(
                basename(path) in answer.output for path in changed if files.digest(f"{files.root}/{path}")
            ):
                return Dropped("a generator has since made what it lacked")
            lines = answer.output.strip().splitlines() or [f"exit status {answer.exit_status}"]
            line = next((line for line in lines if "error" in line), lines[-1])
            return Dropped(f"it fails where the coordinator does not: {line[:300]}", fault=True, differs=True)
    return None
