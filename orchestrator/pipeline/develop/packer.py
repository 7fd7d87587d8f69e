"""Learns what a packing command would put in the wheel, so that it need not run after each edit.

It runs twice: on the real files, and with a short text in place of each file that it seemed to copy. If those
texts then stand in the wheel and nothing else differs, it does no more than copy them.
"""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace

from orchestrator.action.key import Command
from orchestrator.action.observations import Fact
from orchestrator.action.reads import paths_read
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import LastRun
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError, UsageError
from orchestrator.package import elf, wheel
from orchestrator.sandbox import overlay
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER, Entries, Entry, Kind, as_entries
from orchestrator.workspace.execution_root import ExecutionRoot
from orchestrator.workspace.file_view import FileView

Pack = Callable[[SingleAttempt, Entries], Awaitable[Entries]]  # is given files to find, and returns wheels
_FACT = "files that packing copies"


class _WithoutCopies(FileView):
    """Of a file that is only copied, nothing counts but that it is there."""

    def __init__(self, root: ExecutionRoot, copied: set[str]) -> None:
        super().__init__(root)
        self.copied = copied

    def value(self, fact: str, path: str) -> str:
        is_copied = path.startswith("/") and self._files.locate(path) in self.copied
        return super().value(Fact.KIND if is_copied else fact, path)


async def members(engine: Engine, command: Command, pack: Pack) -> Entries:
    """Of the wheel that it would make now."""
    root, database = engine.root, engine.root.workspace.database
    view = _WithoutCopies(root, set(database.fact(_FACT, ())))

    async def learn(task: SingleAttempt) -> dict[str, object]:
        real = await unpacked(root, await pack(task, {}))
        copies = await _copies(task, pack, real)
        view.copied = set(copies.values())
        database.put_fact(_FACT, sorted(view.copied))
        return {"copies": copies, "others": {name: real[name] for name in real.keys() - copies.keys()}}

    last = LastRun(engine, "package", "layout", command, view)
    if causes := await last.causes():
        await last.run(causes, learn)
    entries, copies = root.workspace.index.entries, last.value["copies"]
    await in_thread(root.workspace.restock, copies.values())
    return as_entries(last.value["others"]) | {name: entries[place] for name, place in copies.items()}


async def unpacked(root: ExecutionRoot, wheels: Entries) -> Entries:
    if len(wheels) != 1:
        raise UsageError(
            f"the build made {len(wheels)} wheels, and an editable package needs one",
            "Use a config that builds just the wheel to work on.",
        )
    files = await in_thread(wheel.unpack, root.workspace.blobs, *next(iter(wheels.items())))
    return {name: entry for name, entry in files.items() if not name.endswith(".dist-info/RECORD")}


async def _copies(task: SingleAttempt, pack: Pack, real: Entries) -> dict[str, str]:
    """The place of each member that is one. A setup.py may read its package's text, but hardly a binary."""
    root = task.engine.root
    contents, entries = {entry.content for entry in real.values()}, root.workspace.index.entries
    places = {root.files.locate(path) for path in paths_read(task.reads)} & entries.keys()
    files = {place: entries[place] for place in places if entries[place].is_file}
    files = {place: entry for place, entry in files.items() if entry.content in contents}
    binaries = await in_thread(elf.survey, root.workspace.blobs, files)
    for candidates in dict.fromkeys([frozenset(files), frozenset(binaries)]):
        if candidates and (found := await _probe(task, pack, real, candidates)) is not None:
            return found
    return {}


async def _probe(
    task: SingleAttempt, pack: Pack, real: Entries, places: Collection[str]
) -> dict[str, str] | None:
    root = task.engine.root
    entries, given = root.workspace.index.entries, {}
    for place in places:
        text = f"\x01 in place of {place!a} {entries[place].content}\n".encode()
        given[place] = Entry(Kind(entries[place].kind), root.workspace.blobs.put(text), len(text))
    by_content = {entry.content: place for place, entry in given.items()}
    with overlay.temporary(root.workspace.scratch) as layer, suppress(OrchError):
        trial = replace(task, layer=layer, results=[], reads=set(), reported=[], listener=lambda _: None)
        found = await unpacked(root, await pack(trial, given))
        copies = {
            name: by_content[each.content] for name, each in found.items() if each.content in by_content
        }
        expected = {name: entries[copies[name]] if name in copies else found[name] for name in found}
        if _contents(expected) == _contents(real):
            return copies
    return None


def _contents(files: Entries) -> dict[str, str]:
    return {name: entry.content for name, entry in files.items() if entry != FOLDER}
