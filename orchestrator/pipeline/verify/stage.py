"""Checks each wheel, or the archive, unless it passed as it is."""

from functools import partial
from typing import Any

from orchestrator.action.key import Command, Variables
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import LastRun, Leavings, run_if_stale
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError
from orchestrator.package import elf, wheel
from orchestrator.pipeline import collect
from orchestrator.pipeline.package.opening import label_of
from orchestrator.pipeline.package.stage import Packed
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.pipeline.verify import device, libraries
from orchestrator.pipeline.verify.environment import SEES_ONLY, Subject, create_environment
from orchestrator.pipeline.verify.imports import Imports
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Need
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries, as_entries
from orchestrator.wire.messages import Verification, Verify
from orchestrator.workspace.effects import Effects
from orchestrator.workspace.file_view import MachineView

_FORMAT = "3"  # of the checks
_FETCH = "`orch fetch` still gets the package."


class _Pass(Leavings):
    """Its outputs stay in the store for as long as it does."""

    def of(self, task: SingleAttempt, value: Any, started: int) -> Effects:
        return Effects.of_entries(value["outputs"], value=value)


_A_PASS = _Pass(needs_no_second_run=True, uses_newest_releases=True)


async def verify(engine: Engine, pythons: Pythons, packed: Packed) -> None:
    asked, recorder = engine.root.request.verify or Verify(), engine.recorder
    checks = {} if asked.skip else await in_thread(collect.for_checks, engine, asked.files)
    subjects = [
        Subject(label_of(name), {name: packed.artifacts[name]}, True, checks) for name in packed.wheels
    ]
    if packed.tree or (engine.root.request.verify and not subjects):
        subjects.append(
            Subject("archive" if packed.tree else "artifacts", packed.tree or packed.artifacts, False, checks)
        )
    if asked.skip or not subjects:
        return
    found: dict[str, list[str]] = {"imported": [], "external": [], "untried": []}
    gpu, has_device = "", any(worker.gpus and not worker.draining for worker in engine.fleet.workers())
    try:
        for subject in subjects:
            settings = {
                "the package or `verify.files` changed": digest_text(_FORMAT, repr(subject)),
                "the settings of `verify` differ": repr(asked),
                "its environment differs": repr(engine.root.environment),
            }
            command, view = Command((), Variables({}), settings=settings), MachineView(engine.root)
            check = partial(_check, pythons, asked, subject)
            passed = await run_if_stale(engine, "verify", subject.label, command, view, check, _A_PASS)
            await _report(engine, as_entries(passed["outputs"]))
            found = {name: sorted({*items, *passed[name]}) for name, items in found.items()}
            if asked.gpu:
                gpu = "not-run"
                if asked.require_gpu or (subject.fits_this_machine and has_device):
                    run = partial(_on_device, pythons, asked, subject)
                    last = LastRun(engine, "verify", f"{subject.label} on a GPU", command, view)
                    if causes := await last.causes():
                        await last.run(causes, run, Need.DEVICE)
                    gpu = "passed"
    except OrchError as error:
        raise error.reworded(error.cause, f"{error.remedy} {_FETCH}".strip()) from None
    for text in found["untried"]:
        recorder.note(text, warning=True)
    recorder.verification = Verification(
        tuple(found["imported"]), tuple(found["external"]), gpu, tuple(found["untried"])
    )


async def _contents(engine: Engine, subject: Subject) -> Entries:
    if not subject.is_wheel:
        return subject.files
    return await in_thread(wheel.unpack, engine.root.workspace.blobs, *next(iter(subject.files.items())))


async def _check(pythons: Pythons, asked: Verify, subject: Subject, task: SingleAttempt) -> dict[str, Any]:
    engine = task.engine
    contents = await _contents(engine, subject)
    binaries = await in_thread(elf.survey, engine.root.workspace.blobs, contents)
    libraries.check_run_paths(engine.root, engine.recorder, binaries)
    if not subject.fits_this_machine:
        return {
            "imported": [],
            "external": [],
            "outputs": {},
            "untried": [f"{subject.name} is for another platform, and was not tried."],
        }
    wanted = libraries.Libraries(asked, binaries, subject.platforms)
    test_env = await wanted.with_external(await create_environment(pythons, subject, contents, task))
    needs = await wanted.check(test_env)
    imports = Imports(test_env, task, subject.name, contents, binaries, needs)
    if subject.is_wheel:
        await imports.run(only_doubtful=bool(asked.run))
    outputs: Entries = {}
    if asked.run:
        result = await test_env.run(["/bin/sh", "-c", asked.run])
        await _report(engine, outputs := await in_thread(test_env.outputs, asked.outputs))
        task.check(result, asked.run, "`verify.run` failed", SEES_ONLY)
    found = {"imported": imports.imported, "external": sorted(needs.external), "untried": imports.untried}
    return {**found, "outputs": outputs}


async def _report(engine: Engine, outputs: Entries) -> None:
    if outputs:
        engine.recorder.add_reports(await in_thread(collect.describe, engine.root.workspace.blobs, outputs))


async def _on_device(pythons: Pythons, asked: Verify, subject: Subject, task: SingleAttempt) -> None:
    test_env = await create_environment(pythons, subject, await _contents(task.engine, subject), task)
    await device.run(test_env.as_built(), asked.gpu)
