"""compile_commands.json for the user's machine: with paths that an editor can open, and no credential."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from orchestrator.engine.children import CompileCommand
from orchestrator.engine.engine import Engine
from orchestrator.ninja import shell
from orchestrator.pipeline.local_files import OUTSIDE, LocalPaths
from orchestrator.rules import estimates
from orchestrator.rules.manifest import NAME

FILE = "compile_commands.json"
_NAMES_A_FOLDER = re.compile(r"(-I|-isystem=?|-iquote|-idirafter)(.*)", re.DOTALL)
_OWN_PART = re.compile(r" -(?:o|MD|MMD|c) ")  # What comes before it, a target's compiles share.


def of_folder(engine: Engine, folder: str) -> Iterator[CompileCommand]:
    """CMake's or Meson's own, or else those of the manifest."""
    files = engine.root.files
    with suppress(OSError, ValueError, LookupError, TypeError):
        rows = json.loads(files.read(f"{folder}/{FILE}").decode(errors="replace"))
        yield from [
            CompileCommand(
                row["directory"], row["file"], row.get("output", ""), row["command"].replace("\\$$", "\\$")
            )
            for row in rows
        ]
        return
    if files.digest(f"{folder}/{NAME}"):
        for step in filter(estimates.is_compile, engine.caches.manifests.load(files, folder).steps):
            yield CompileCommand(folder, step.inputs[0], step.outputs[0], step.command)


class Rewriter:
    def __init__(self, engine: Engine, generated_in: Collection[str]) -> None:
        """`generated_in` has the checkout's folders below which steps have written headers."""
        self._root = engine.root
        self._mask = engine.recorder.mask
        self._paths = LocalPaths(engine.root)
        self._generated_in = generated_in
        self._shared = cache(self._rewritten)
        self.searched: set[str] = set()  # the workspace's folders that hold a source, or are searched
        self.outside: set[str] = set()  # searched folders that only the coordinator has
        self.folders: set[str] = set()  # that the commands run in

    def text(self, commands: Iterable[CompileCommand]) -> str:
        return json.dumps([self._row(each) for each in commands], indent=1)

    def _row(self, compile: CompileCommand) -> dict[str, str]:
        folder, command = compile.folder, compile.command
        source = posixpath.normpath(posixpath.join(folder, compile.source))
        at = found.start() if (found := _OWN_PART.search(command)) else 0
        if command[:at].replace('\\"', "").count('"') % 2 or command[:at].count("'") % 2:
            at = 0
        words = [self._shared(command[:at], folder), self._rewritten(command[at:], folder, source)]
        file, beside = self._paths.of(source), self._folders(posixpath.dirname(source))
        if beside[1:]:  # A quoted name is first sought beside the source, which is now in two places.
            words += (f"-iquote {shlex.quote(each)}" for each in beside)
        self.folders.add(self._root.files.relative(folder))
        row = {"directory": self._paths.of(folder), "command": " ".join(filter(None, words)), "file": file}
        return row | ({"output": self._paths.in_text(compile.output)} if compile.output else {})

    def _rewritten(self, text: str, folder: str, source: str = "") -> str:
        words, pending = list[str](), shell.words_of(text)[::-1]
        while pending:
            word = pending.pop()
            if found := _NAMES_A_FOLDER.fullmatch(word):
                flag, named = found[1].rstrip("="), found[2] or (pending.pop() if pending else "")
                for each in self._folders(posixpath.normpath(posixpath.join(folder, named))):
                    words += [flag + each] if flag == "-I" else [flag, each]
            elif word == "--options-file" and pending and (options := self._read(folder, pending[-1])):
                pending[-1:] = options[::-1]
            elif word[:1] != "-" and self._is_input(path := posixpath.join(folder, word), source, words):
                words.append(self._paths.of(path))
            else:
                words.append(self._paths.in_text(self._mask.word(word) if "=" in word else word))
        return shlex.join(words)

    def _is_input(self, path: str, source: str, before: Sequence[str]) -> bool:
        if before[-1:] in (["-include"], ["-imacros"]):
            self.searched.add(self._root.files.relative(posixpath.dirname(posixpath.normpath(path))))
            return bool(self._root.files.entry(path))
        return posixpath.normpath(path) == source

    def _read(self, folder: str, name: str) -> list[str]:
        with suppress(OSError):
            return shell.words_of(
                self._root.files.read(posixpath.join(folder, name)).decode(errors="replace")
            )
        return []

    def _folders(self, path: str) -> list[str]:
        """One of the checkout that steps have written in becomes two."""
        root, local = self._root, self._paths.folder
        if not (place := root.files.relative(path)):
            is_brought = path.startswith(f"{root.path}/") or root.files.entry(f"{path}/Python.h")
            if not (root.request.remote and is_brought):
                return [root.for_user(path)]
            self.outside.add(path)
            return [f"{local}/{OUTSIDE}{path}"]
        self.searched.add(place)
        if place in self._generated_in and (place == "src" or place in root.workspace.uploaded):
            return [f"{local}/{place}", root.request.checkout + place.removeprefix("src")]
        return [self._paths.of(path)]
