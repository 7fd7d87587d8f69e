"""Checks each wheel, or the archive, unless it passed as it is."""

from functools import partial

from orchestrator.errors import OrchError
from orchestrator.execute.threads import in_thread
from orchestrator.package import elf, wheel
from orchestrator.schedule.protocol import Need
from orchestrator.stages import collect
from orchestrator.stages.context import Context
from orchestrator.stages.package.stage import Packed, label_of
from orchestrator.stages.single import Task, once
from orchestrator.stages.verify import device, libraries
from orchestrator.stages.verify.imports import Imports
from orchestrator.stages.verify.room import SEES_ONLY, Subject, furnish
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries
from orchestrator.wire.messages import Verification, Verify

_FORMAT = "2"  # of the checks
_FETCH = "`orch fetch` still gets the package."


async def verify(context: Context, packed: Packed) -> None:
    asked, recorder = context.request.verify or Verify(), context.recorder
    checks = {} if asked.skip else await in_thread(collect.for_checks, context, asked.files)
    subjects = [
        Subject(label_of(name), {name: packed.artifacts[name]}, True, checks) for name in packed.wheels
    ]
    if packed.tree or (context.request.verify and not subjects):
        subjects.append(
            Subject("archive" if packed.tree else "artifacts", packed.tree or packed.artifacts, False, checks)
        )
    if asked.skip or not subjects:
        return
    found: dict[str, list[str]] = {"imported": [], "external": [], "untried": []}
    gpu = ""
    try:
        for subject in subjects:
            key = digest_text(_FORMAT, repr(asked), repr(subject), repr(context.environment))
            passed = await once(
                context, "verify", subject.label, key, partial(_check, context, asked, subject)
            )
            found = {name: sorted({*items, *passed[name]}) for name, items in found.items()}
            if asked.gpu:
                gpu = "not-run"
                if asked.require_gpu or (subject.fits_this_machine and context.has_device()):
                    run = partial(_on_device, context, asked, subject)
                    await once(context, "verify", f"{subject.label} on a GPU", key, run, Need.DEVICE)
                    gpu = "passed"
    except OrchError as error:
        raise error.reworded(error.cause, f"{error.remedy} {_FETCH}".strip()) from None
    for text in found["untried"]:
        recorder.note(text, warning=True)
    recorder.verification = Verification(
        tuple(found["imported"]), tuple(found["external"]), gpu, tuple(found["untried"])
    )


async def _contents(context: Context, subject: Subject) -> Entries:
    if not subject.is_wheel:
        return subject.files
    return await in_thread(wheel.unpack, context.workspace.blobs, *next(iter(subject.files.items())))


async def _check(context: Context, asked: Verify, subject: Subject, task: Task) -> dict[str, list[str]]:
    contents = await _contents(context, subject)
    binaries = await in_thread(elf.survey, context.workspace.blobs, contents)
    libraries.check_run_paths(context, binaries)
    if not subject.fits_this_machine:
        return {
            "imported": [],
            "external": [],
            "untried": [f"{subject.name} is for another platform, and was not tried."],
        }
    wanted = libraries.Libraries(asked, binaries, subject.platforms)
    room = await wanted.with_external(await furnish(context, subject, contents, task))
    needs = await wanted.check(room)
    imports = Imports(room, task, subject.name, contents, binaries, needs)
    if subject.is_wheel:
        await imports.run(only_doubtful=bool(asked.run))
    if asked.run:
        task.check(await room.run(["/bin/sh", "-c", asked.run]), asked.run, "`verify.run` failed", SEES_ONLY)
    return {"imported": imports.imported, "external": sorted(needs.external), "untried": imports.untried}


async def _on_device(context: Context, asked: Verify, subject: Subject, task: Task) -> None:
    room = await furnish(context, subject, await _contents(context, subject), task)
    await device.run(context, room.as_built(), asked.gpu, task)
