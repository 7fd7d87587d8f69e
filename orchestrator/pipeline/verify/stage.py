"""Checks each wheel, or the archive, unless it passed as it is."""

from functools import partial

from orchestrator.context import Context
from orchestrator.engine.single import Task, once
from orchestrator.errors import OrchError
from orchestrator.package import elf, wheel
from orchestrator.pipeline import collect
from orchestrator.pipeline.package.stage import Packed, label_of
from orchestrator.pipeline.verify import device, libraries
from orchestrator.pipeline.verify.environment import SEES_ONLY, Subject, create_environment
from orchestrator.pipeline.verify.imports import Imports
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Need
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
    test_env = await wanted.with_external(await create_environment(context, subject, contents, task))
    needs = await wanted.check(test_env)
    imports = Imports(test_env, task, subject.name, contents, binaries, needs)
    if subject.is_wheel:
        await imports.run(only_doubtful=bool(asked.run))
    if asked.run:
        task.check(
            await test_env.run(["/bin/sh", "-c", asked.run]), asked.run, "`verify.run` failed", SEES_ONLY
        )
    return {"imported": imports.imported, "external": sorted(needs.external), "untried": imports.untried}


async def _on_device(context: Context, asked: Verify, subject: Subject, task: Task) -> None:
    test_env = await create_environment(context, subject, await _contents(context, subject), task)
    await device.run(context, test_env.as_built(), asked.gpu, task)
