"""Checks each wheel, or the archive, unless it passed as it is."""

import re
from collections.abc import Mapping
from functools import partial

from orchestrator.errors import OrchError
from orchestrator.execute.threads import in_thread
from orchestrator.package import elf, wheel
from orchestrator.package.elf import Elf
from orchestrator.schedule.protocol import Need
from orchestrator.stages import collect
from orchestrator.stages.context import Context
from orchestrator.stages.package.stage import Packed, label_of
from orchestrator.stages.single import Task, once
from orchestrator.stages.verify import device, libraries
from orchestrator.stages.verify.room import SEES_ONLY, Room, Subject, furnish
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import Entries
from orchestrator.wire.messages import Verification, Verify

_IMPORT = """
import importlib, sys, traceback
for name in sys.argv[1:]:
    print("import", name, flush=True)
    try:
        importlib.import_module(name)
    except BaseException as error:
        first = error
        while first.__context__:
            first = first.__context__
        for each in dict.fromkeys([error, first]):
            print(*traceback.format_exception_only(type(each), each), sep="", end="")
        sys.exit(1)
"""
_INSTALLED_AT_THE_TOP = re.compile(r"^[^/]+\.data/(?:plat|pure)lib/")
_FETCH = "`orch fetch` still gets the package."


async def verify(context: Context, packed: Packed) -> None:
    asked, recorder = context.request.verify or Verify(), context.recorder
    checks = {} if asked.skip else collect.for_checks(context, asked.files)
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
            key = digest_text(
                repr(asked), repr(subject), repr(context.environment), context.environment.python_version
            )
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
    recorder.verification = Verification(tuple(found["imported"]), tuple(found["external"]), gpu)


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
    room = await furnish(context, subject, contents, task)
    listed = await room.run(["ldconfig", "--print-cache"])
    on_system = re.findall(r"(?m)^\s+(\S+) \(", listed.output)
    needs = libraries.check_needs(
        context, binaries, libraries.names_in(await in_thread(room.listing, room.place)), on_system
    )
    modules, untried = [], []
    if asked.run:
        task.check(await room.run(["/bin/sh", "-c", asked.run]), asked.run, "`verify.run` failed", SEES_ONLY)
    elif needs.absent and subject.is_wheel:
        untried.append(f"{subject.name} was not imported: the coordinator has no {needs.absent[0]}.")
    elif subject.is_wheel:
        modules = _modules(contents, binaries)
        await _import(room, subject, modules, task)
    return {"imported": modules, "external": needs.external, "untried": untried}


def _modules(contents: Entries, binaries: Mapping[str, Elf]) -> list[str]:
    """Its extension modules or, if it has none, its top packages, which may load a library themselves."""

    def dotted(path: str) -> str:
        folder, _, name = _INSTALLED_AT_THE_TOP.sub("", path).rpartition("/")
        parts = [*filter(None, folder.split("/")), name.partition(".")[0]]
        return ".".join(parts).removesuffix(".__init__") * all(map(str.isidentifier, parts))

    extensions = {dotted(name) for name, each in binaries.items() if each.is_module} - {""}
    tops = {name for path in contents if path.endswith(".py") and "." not in (name := dotted(path))}
    return sorted(extensions or tops - {"", "test", "tests", "setup", "conftest"})


async def _import(room: Room, subject: Subject, modules: list[str], task: Task) -> None:
    finished = await room.run(["python", "-I", "-c", _IMPORT, *modules])
    *_, last = ["", *re.split(r"(?m)^import ", finished.output)]
    module, _, said = last.strip().partition("\n")
    reason = "\n".join(said.splitlines()[-4:]) or finished.reason
    task.check(
        finished,
        f"python -c 'import {module}'",
        f"{subject.name} fails to import {module}: {reason}",
        "Mend the package, or try it another way with `verify.run` in orch.toml.",
    )


async def _on_device(context: Context, asked: Verify, subject: Subject, task: Task) -> None:
    room = await furnish(context, subject, await _contents(context, subject), task)
    await device.run(context, room, asked.gpu, task)
