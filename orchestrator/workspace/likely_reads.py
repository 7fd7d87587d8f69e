"""The files that a compile is likely to read or probe for, by its text. Every branch counts."""

import asyncio
import os
import time
from collections.abc import Iterable

from orchestrator.action.observations import Search
from orchestrator.compilers import lexical
from orchestrator.compilers.lexical import Marks
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import HEADER_SUFFIXES
from orchestrator.workspace.headers import Header, Headers, folder_of
from orchestrator.workspace.observer import Observer

_CODE = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".cu")  # A macro may name any file, and include none.
_LITTLE = 1 << 16  # bytes to read, which are not worth a thread
_STRETCH_SECONDS = 0.005


class LikelyReads:
    """For one search path. It names each file once, until a file or a search's answer changes."""

    def __init__(self, observer: Observer, files: Files) -> None:
        self._observer = observer
        self._files = files
        self._edition: tuple[Headers | None, int] = (None, 0)
        self._reached: set[Header] = set()
        self._read: set[tuple[str, str]] = set()  # Symlinks can spell one folder in endless ways.
        self._real_folders: dict[str, str] = {}

    async def more(self, search: Search, known: Iterable[str]) -> list[str]:
        """Paths as the compiler would spell them. `known` has those that it reads in any case."""
        headers = self._observer.headers(self._files)
        if self._edition != (headers, headers.edition):
            self._edition, self._reached, self._read = (headers, headers.edition), set(), set()
            self._real_folders.clear()
        paths: list[str] = []
        pending = {headers.at(path) for path in (search.source, *known)}
        pending |= headers.find((search.start, *search.folders), (*search.forced, lexical.PREDEFINED))
        pending |= self._named(
            headers, search, search.source, headers.scanner.of_defines(search.defines), paths
        )
        while level := [header for header in pending - self._reached if header.digest]:
            self._reached.update(level)
            paths += (header.path for header in level)
            texts = list(filter(self._is_first_reading, level))
            unread = [each for each in texts if not headers.scanner.knows(each.digest)]
            if sum(entry.size for each in unread if (entry := self._files.entry(each.path))) > _LITTLE:
                rows = [each.path for each in unread], [each.digest for each in unread]
                await in_thread(headers.scanner.marks_of_all, self._files, *rows)
            pending = await self._next_level(search, texts, paths)
        return paths

    async def _next_level(self, search: Search, texts: list[Header], paths: list[str]) -> set[Header]:
        headers, rested, found = self._observer.headers(self._files), time.monotonic(), set[Header]()
        for header in texts:
            if time.monotonic() - rested > _STRETCH_SECONDS:
                await asyncio.sleep(0)
                headers, rested = self._observer.headers(self._files), time.monotonic()
            marks = headers.scanner.marks_of(self._files, header.path, header.digest)
            found |= self._named(headers, search, header.path, marks, paths)
        return found

    def _named(
        self, headers: Headers, search: Search, path: str, marks: Marks, paths: list[str]
    ) -> set[Header]:
        """The texts that one names. It adds to `paths` what is not read as text."""
        found = set(*headers.included(search.folders, (), [(path, marks)]))
        near = (folder_of(path), *search.folders)
        if names := [*marks.probes, *(name for name in marks.mentions if name.endswith(_CODE))]:
            found |= headers.find(near[:1], names) | headers.find(search.folders, names)
        if marks.embeds:
            paths += (each.path for each in headers.find((search.start, *near), marks.embeds))
        # On its way it passes through a folder that the file's plain path lacks.
        winding = [name for name in marks.includes if "/../" in name.lstrip("./")]
        paths += (f"{folder}/{name}" for name in winding for folder in near)
        return found

    def _is_first_reading(self, header: Header) -> bool:
        if (folder := folder_of(header.path)) not in self._real_folders:
            self._real_folders[folder] = self._files.locate(folder) or os.path.realpath(
                self._files.on_disk(folder)
            )
        key = (self._real_folders[folder], header.name)
        is_first = key not in self._read
        self._read.add(key)
        return is_first
