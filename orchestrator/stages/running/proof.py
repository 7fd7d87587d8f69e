"""Checks that a worker compiled what the coordinator would have."""

from orchestrator.execute import lexical, overlay, symptoms
from orchestrator.execute.threads import run_process
from orchestrator.stages.context import Context
from orchestrator.stages.plan import Plan
from orchestrator.stages.running.attempts import Dropped
from orchestrator.wire.jobs import Job, JobResult
from orchestrator.workspace.index import basename


async def disagreement(
    context: Context, plan: Plan, job: Job, answer: JobResult, remote: bool
) -> Dropped | None:
    """A result counts only if the worker read, and failed to find, exactly what the coordinator would."""
    files = context.files
    if answer.differs:
        return Dropped(answer.differs, fault=True, differs=remote)

    def first_difference() -> str:
        rows = zip(answer.reads, files.digests(answer.reads), answer.digests, strict=True)
        return next((path for path, ours, theirs in rows if ours != theirs), "")

    if path := first_difference():
        files.forget_outside()
        path = first_difference()
    if path:
        if context.workspace.index.changed_after(files.locate(path), answer.position):
            return Dropped(f"{path} changed meanwhile")
        differs = remote and not files.locate(path)
        return Dropped(f"its {path} differs from the coordinator's", fault=True, differs=differs)
    if not remote:
        return None
    ours = lexical.system_headers(files, answer.reads, answer.digests, job.system_folders)
    if path := min(set(ours).symmetric_difference(answer.system_headers), default=""):
        what = f"lacks {path}" if path in ours else f"has {path}, which the coordinator lacks"
        return Dropped(f"it {what}", fault=True, differs=True)
    # A compiler that misses a header lists nothing, and one that crashes blames no line. Only a trial here
    # shows whose fault that is.
    if answer.exit_status and not (answer.reads and symptoms.blames_source(answer.output)):
        with overlay.temporary(context.workspace.scratch) as layer:
            trial = await run_process(context.launch(plan.argv, layer, folder=plan.folder))
        if not trial.status:
            changed = context.workspace.index.changes_after(answer.position)
            if any(
                basename(path) in answer.output for path in changed if files.digest(f"{files.root}/{path}")
            ):
                return Dropped("a generator has since made what it lacked")
            lines = answer.output.strip().splitlines() or [f"exit status {answer.exit_status}"]
            line = next((line for line in lines if "error" in line), lines[-1])
            return Dropped(f"it fails where the coordinator does not: {line[:300]}", fault=True, differs=True)
    return None
