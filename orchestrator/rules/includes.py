"""Guesses how much text a source includes, before any compiler has said. It takes every branch."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.sandbox.files import Files

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*([<"])([^<>"\n\0]{1,255})[>"]')
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_FOR_A_DEVICE = (b"__device__", b"__global__", b"_DEVICE\n", b"_DEVICE ")
_UNIT = 4096  # bytes
_STANDARD_HEADER = 100_000  # bytes that one of C++'s adds to what others have brought
_MAX_DEPTH = 200  # as in GCC
_MOST_UNITS = 1 << 16  # Then it forgets, so that the masks stay small.
_MOST_READ = 16 << 20


class Weight(NamedTuple):
    """In bytes."""

    own: int  # with the sources that it includes, as a unity build's does
    headers: int
    device: int  # those of the headers that hold code for a GPU


class Includes:
    """Each header has a bit for each unit of its size, so a union of masks counts it once.

    A header keeps what it came to on the first search path that met it.
    """

    def __init__(self, files: Files) -> None:
        self._on_disk = files.on_disk
        self._masks: dict[str, int] = {}
        self._found: dict[tuple[tuple[str, ...], str], str] = {}
        self._subfolders: dict[tuple[tuple[str, ...], str], list[str]] = {}
        self._units = self._device = 0

    def weigh(self, source: str, search: tuple[str, ...]) -> Weight:
        """It reads files, so call it in a thread."""
        if self._units > _MOST_UNITS:
            self._masks, self._units, self._device = {}, 0, 0
        own = mask = 0
        texts = [source]
        for path in texts:
            own += len(text := self._read(path))
            for header in self._included(path, text, search):
                if header.endswith(_SOURCES) and header not in texts and len(texts) < _MAX_DEPTH:
                    texts.append(header)
                else:
                    mask |= self._mask(header, search, 0)
        return Weight(own, mask.bit_count() * _UNIT, (mask & self._device).bit_count() * _UNIT)

    def _mask(self, path: str, search: tuple[str, ...], depth: int) -> int:
        if path not in self._masks:
            text = self._read(path) if path.startswith("/") else b""
            units = 1 + (len(text) if path.startswith("/") else _STANDARD_HEADER) // _UNIT
            mask = self._masks[path] = ((1 << units) - 1) << self._units
            self._units += units
            if any(map(text.__contains__, _FOR_A_DEVICE)):
                self._device |= mask
            for header in self._included(path, text, search) if depth < _MAX_DEPTH else ():
                mask |= self._mask(header, search, depth + 1)
            self._masks[path] = mask
        return self._masks[path]

    def _included(self, path: str, text: bytes, search: tuple[str, ...]) -> list[str]:
        """Their paths. A standard header of C++ goes by its name, and one that is not found is left out."""
        found = []
        for quote, spelled in _INCLUDE.findall(text):
            name = os.fsdecode(spelled)
            beside = self._find((posixpath.dirname(path),), name) if quote == b'"' else ""
            found.append(beside or self._find(search, name) or (name if name.isidentifier() else ""))
        return list(filter(None, found))

    def _find(self, folders: tuple[str, ...], name: str) -> str:
        if (folders, name) not in self._found:
            paths = (f"{folder}/{name}" for folder in self._having(folders, name.rpartition("/")[0]))
            found = next((path for path in paths if os.path.isfile(self._on_disk(path))), "")
            self._found[folders, name] = found and posixpath.normpath(found)
        return self._found[folders, name]

    def _having(self, folders: tuple[str, ...], below: str) -> Sequence[str]:
        if (folders, below) not in self._subfolders:
            having = [folder for folder in folders if os.path.isdir(self._on_disk(f"{folder}/{below}"))]
            self._subfolders[folders, below] = having
        return self._subfolders[folders, below]

    def _read(self, path: str) -> bytes:
        with suppress(OSError):
            if os.path.isfile(file := self._on_disk(path)):
                with open(file, "rb") as text:
                    return text.read(min(os.fstat(text.fileno()).st_size, _MOST_READ))
        return b""
