"""Makes a set of files whole by itself: each symlink leads within it, or gives way to what it leads to."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from orchestrator.errors import OrchError
from orchestrator.store.tree import FOLDER, MAX_ENTRIES, MAX_SYMLINKS, Entries, Entry, Kind

_MAX_DEPTH = 200
_WAY_OUT = "Mend the link, or leave it out. A folder outside the checkout must be in `mounts` in orch.toml."


class FileSystem(Protocol):
    """Paths are absolute, and only their last name can be a symlink."""

    def look(self, path: str) -> Entry | None: ...
    def names_in(self, folder: str) -> Iterable[str]: ...


class InMemory:
    """Some files by their absolute paths, over what lies `around` them."""

    def __init__(self, files: Mapping[str, Entry], around: FileSystem | None = None) -> None:
        self._files = dict(files)
        self._around = around
        self._names: dict[str, set[str]] = {}
        for path in files:
            while path and path != "/":
                path, _, name = path.rpartition("/")
                self._names.setdefault(path, set()).add(name)
                self._files.setdefault(path, FOLDER)

    def look(self, path: str) -> Entry | None:
        return self._files.get(path) or (self._around.look(path) if self._around else None)

    def names_in(self, folder: str) -> Iterable[str]:
        if self._around and folder not in self._files:
            return self._around.names_in(folder)
        return self._names.get(folder, ())


def gather(system: FileSystem, names: Mapping[str, str], keep_links: bool = True) -> Entries:
    """The paths in `names`, under those names. A folder that is among them must have all its content there.

    Of the folders, only the empty ones are in the result.
    """
    found, gatherer = dict[str, Entry](), _Gatherer(system, names, keep_links)
    for path, name in sorted(names.items()):
        for each, entry in gatherer.rows(path, name, ()):
            found[each] = entry
            if len(found) > MAX_ENTRIES:
                raise OrchError(f"the symlink {name} leads to more than {MAX_ENTRIES:,} files", _WAY_OUT)
    holders = {posixpath.dirname(name) for name in found}
    return {name: entry for name, entry in found.items() if name and (entry != FOLDER or name not in holders)}


def without_links(files: Entries) -> Entries:
    """For a wheel, which can hold none."""
    if all(entry.kind is not Kind.SYMLINK for entry in files.values()):
        return files
    system = InMemory({f"/top/{name}": entry for name, entry in files.items()})
    return gather(system, {f"/top/{name}": name for name in files}, keep_links=False)


class _Gatherer:
    def __init__(self, system: FileSystem, names: Mapping[str, str], keep: bool) -> None:
        self._system = system
        self._names = names if keep else {}

    def rows(self, path: str, name: str, entered: tuple[str, ...]) -> Iterator[tuple[str, Entry]]:
        """`entered` has the folders whose content is being copied in place of a link."""
        if not (entry := self._system.look(path)):
            raise OrchError(f"{name} is neither a file, a folder nor a symlink", "Leave it out.")
        if entry.kind is not Kind.SYMLINK:
            yield from self._content(path, name, entry, entered) if entered else [(name, entry)]
        elif self._means_the_same(path, name, entry.content):
            yield name, entry
        elif (real := self._resolve(path)) in self._names:
            way = posixpath.relpath(f"/{self._names[real]}", f"/{posixpath.dirname(name)}")
            yield name, Entry(Kind.SYMLINK, way)
        elif not (real and (target := self._system.look(real))):
            raise OrchError(
                f"the symlink {name} leads to {entry.content}, where the build has nothing", _WAY_OUT
            )
        elif real in entered or f"{path}/".startswith(f"{real.rstrip('/')}/") or len(entered) > _MAX_DEPTH:
            raise OrchError(
                f"the symlink {name} leads to a folder that holds it, so its copy has no end", _WAY_OUT
            )
        else:
            yield from self._content(real, name, target, entered)

    def _content(
        self, path: str, name: str, entry: Entry, entered: tuple[str, ...]
    ) -> Iterator[tuple[str, Entry]]:
        yield name, entry
        for below in sorted(self._system.names_in(path)) if entry == FOLDER else ():
            yield from self.rows(f"{path}/{below}", f"{name}/{below}", (*entered, path))

    def _means_the_same(self, path: str, name: str, text: str) -> bool:
        """Whether it leads to the same place among the names, be there a file or none."""
        if text.startswith("/") or posixpath.normpath(text) != text.removeprefix("./").rstrip("/"):
            return False
        target, named = (
            posixpath.normpath(posixpath.join(posixpath.dirname(each), text)) for each in (path, name)
        )
        if target in self._names:
            return self._names[target] == ("" if named == "." else named)
        is_inside = self._names.get(posixpath.dirname(target)) == posixpath.dirname(named) and named != ".."
        return is_inside and not self._system.look(target)

    def _resolve(self, path: str) -> str:
        """Empty for a loop."""
        pending, reached, links = path.split("/")[::-1], "", 0
        while pending:
            if (name := pending.pop()) == "..":
                reached = reached.rpartition("/")[0]
            elif name not in ("", "."):
                entry = self._system.look(f"{reached}/{name}")
                if not (entry and entry.kind is Kind.SYMLINK):
                    reached = f"{reached}/{name}"
                elif (links := links + 1) > MAX_SYMLINKS:
                    return ""
                else:
                    pending += entry.content.split("/")[::-1]
                    reached = "" if entry.content.startswith("/") else reached
        return reached or "/"
