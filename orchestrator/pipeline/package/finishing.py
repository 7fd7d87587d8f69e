"""What is done to every wheel, whoever made it: debug symbols, repair, its platform, and stable bytes."""

import os
import posixpath
import shlex
from pathlib import Path

from orchestrator.action.model import Action, Writes
from orchestrator.action.observations import Fact
from orchestrator.engine.engine import Engine
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import UsageError
from orchestrator.package import archive, elf, tags, wheel, zipping
from orchestrator.pipeline.package.opening import Opened, prebuilt_of
from orchestrator.pipeline.pythons import tool_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionResult
from orchestrator.store.blobs import BlobStore
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind, is_plain
from orchestrator.wire.messages import Package

_SPLIT = """
objcopy=$0
for file; do
  "$objcopy" --only-keep-debug "$file" "$file.debug" &&
    "$objcopy" --strip-debug --add-gnu-debuglink="$file.debug" "$file" || exit
done
"""
_NAMED = 8


async def finish(
    engine: Engine, pythons: Pythons, asked: Package, opened: Opened, task: SingleAttempt
) -> Entries:
    blobs, name, made, files = engine.root.workspace.blobs, opened.name, opened.made, opened.files
    packed_by_orch = b"Generator: orch\n" in blobs.get(files[f"{wheel.metadata_folder(files)}/WHEEL"].content)
    files, debug = await split_debug(engine, asked, "-".join(name.split("-")[:2]), files, task)
    if asked.repair and not name.endswith("-any.whl"):
        name, made = await _repair(engine, pythons, asked, name, await pack(engine, files), task)
        files = await in_thread(wheel.unpack, blobs, name, made)
    elif asked.platform and not name.endswith(f"-{asked.platform}.whl"):
        name, files = (
            f"{name.rpartition('-')[0]}-{asked.platform}.whl",
            _retagged(blobs, files, asked.platform),
        )
    elif packed_by_orch and files == opened.files and not opened.is_relocated:
        await check_tags(engine, name, files)
        return {name: made}
    await check_tags(engine, name, files)
    return {name: await pack(engine, files), **debug}


async def pack(engine: Engine, files: Entries) -> Entry:
    """The cache remembers the project's last wheel, whose unchanged members need no compressing."""
    actions, request = engine.caches.actions, engine.root.request
    key = digest_text(zipping.FORMAT, request.config, wheel.metadata_folder(files).partition("-")[0])
    last = None if request.no_cache else actions.get(key)
    made = await in_thread(
        wheel.pack, engine.root.workspace.blobs, files, last.outputs["wheel"] if last else None
    )
    actions.put(key, key, actions.put_read_set(NOTHING), ActionResult({"wheel": made}, "", 0))
    return made


async def check_tags(engine: Engine, name: str, files: Entries, platform: str = "") -> None:
    """Of a wheel or, with `platform`, of an archive."""
    binaries = await in_thread(elf.survey, engine.root.workspace.blobs, files)
    untrue: list[str] = []
    if not platform:
        platform = tags.platforms_of(name)
        untrue += tags.of_python(tags.of_wheel(name), binaries)
    prebuilt = prebuilt_of(engine, files, binaries)
    if untrue := [*untrue, *tags.of_platform(platform, binaries, prebuilt)]:
        sysroot = ' For an older glibc, pin "sysroot_linux-64" beside a compiler in `toolchain`.'
        raise UsageError(
            "\n  ".join([f"the tags of {name} are not true", *untrue[:_NAMED]]),
            "Mend `package.platform` in orch.toml, or the project's own tags."
            + (sysroot if platform.startswith("manylinux") else ""),
        )


async def split_debug(
    engine: Engine, asked: Package, stem: str, files: Entries, task: SingleAttempt
) -> tuple[Entries, Entries]:
    """The stripped files, and an archive of their debug symbols if there are any."""
    if not asked.split_debug:
        return files, {}
    blobs, folder = engine.root.workspace.blobs, task.scratch / "split"
    names = [
        name for name, each in (await in_thread(elf.survey, blobs, files)).items() if each.has_debug_info
    ]
    if not names:
        engine.recorder.note(
            "There are no debug symbols to split: build with -g, as RelWithDebInfo does.", True
        )
        return files, {}
    await in_thread(lay_out, blobs, {name: files[name] for name in names}, folder)
    seen_at = f"{task.scratch_seen_at}/split"
    argv = [
        "/bin/sh",
        "-c",
        _SPLIT,
        engine.recorder.project.objcopy or "objcopy",
        *(f"{seen_at}/{name}" for name in names),
    ]
    task.check(
        await task.run(Action(argv=tuple(argv), folder=engine.root.build_folder, writes=Writes.DISCARD)),
        shlex.join(argv),
        "cannot split the debug symbols",
    )

    def stored(name: str) -> Entry:
        return blobs.put_file(folder / name, (folder / name).stat())

    stripped = await in_thread(lambda: {name: stored(name) for name in names})
    symbols = await in_thread(lambda: {f"{name}.debug": stored(f"{name}.debug") for name in names})
    if any(name.endswith(".dwo") for name in engine.root.workspace.index.names):
        for name in names:
            units = await in_thread(elf.split_units, blobs.verified_path(files[name].content))
            symbols |= _split_dwarf(engine, name, units, task.reads)
    return files | stripped, {f"{stem}-debug.tar.gz": await in_thread(archive.pack, blobs, stem, symbols)}


def _split_dwarf(engine: Engine, binary: str, units: list[tuple[str, str]], reads: set[str]) -> Entries:
    """gdb looks for each .dwo by its recorded name, from the folder of the file that refers to it."""
    found = {}
    for folder, name in units:
        path = posixpath.join(engine.root.build_folder, folder, name)
        reads.add(f"{Fact.CONTENT}:{path}")
        place = engine.root.files.locate(path)
        if entry := engine.root.workspace.index.entries.get(place):
            engine.root.workspace.restock([place])
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(binary), name))
            found[beside if is_plain(beside) else place] = entry
        else:
            engine.recorder.note(f"The debug archive lacks {name}, which no step wrote.", warning=True)
    return found


def lay_out(blobs: BlobStore, files: Entries, folder: Path) -> None:
    for name, entry in files.items():
        (folder / name if entry == FOLDER else (folder / name).parent).mkdir(parents=True, exist_ok=True)
        if entry != FOLDER:
            os.replace(blobs.copy_out(entry, 0), folder / name)


async def _repair(
    engine: Engine, pythons: Pythons, asked: Package, name: str, made: Entry, task: SingleAttempt
) -> tuple[str, Entry]:
    request, blobs = engine.root.request, engine.root.workspace.blobs
    scratch, seen_at = task.scratch, task.scratch_seen_at
    tool = await tool_python.provide(
        pythons, engine.root.environment.python_version, ["auditwheel>=6.3", "patchelf"]
    )
    await in_thread(lay_out, blobs, {name: made}, scratch)
    external = ("libcuda.so.*", *(request.verify.external if request.verify else ()))
    arguments = ["-m", "auditwheel", "repair", f"{seen_at}/{name}", f"--wheel-dir={seen_at}/repaired"]
    arguments += [
        *(f"--exclude={each}" for each in external),
        *([f"--plat={asked.platform}"] if asked.platform else []),
    ]
    finished = await task.run(tool.action(engine.root, arguments, LD_LIBRARY_PATH=library_path(engine)))
    task.check(finished, shlex.join(["python", *arguments]), f"auditwheel cannot repair {name}")
    repaired = next((scratch / "repaired").glob("*.whl"))
    return repaired.name, await in_thread(blobs.put_file, repaired, repaired.stat())


def library_path(engine: Engine) -> str:
    """A run path that starts at $ORIGIN leads nowhere from inside a wheel."""
    index = engine.root.workspace.index
    linked = (path for path, name in index.owners.items() if engine.recorder.stages.get(name) == "link")
    folders = sorted({f"{engine.root.path}/{posixpath.dirname(path)}" for path in linked if ".so" in path})
    return ":".join(filter(None, [*folders, engine.root.environment.variables.get("LD_LIBRARY_PATH")]))


def _retagged(blobs: BlobStore, files: Entries, platform: str) -> Entries:
    name = f"{wheel.metadata_folder(files)}/WHEEL"
    lines = blobs.get(files[name].content).decode(errors="replace").splitlines()
    starts = dict.fromkeys(line.rpartition("-")[0] for line in lines if line.startswith("Tag:"))
    tags = [f"{start}-{each}" for start in starts for each in platform.split(".")]
    text = "\n".join([*(line for line in lines if line and not line.startswith("Tag:")), *tags, ""]).encode()
    return files | {name: Entry(Kind.FILE, blobs.put(text), len(text))}
