"""Finds out which of a package's files are plain copies of the checkout's, and of which."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.store.tree import Entries, Entry
from orchestrator.wire.editable import Editable
from orchestrator.workspace.workspace import Workspace


def link_copies(workspace: Workspace, files: Entries, editable: Editable) -> Entries:
    """Adds those to `editable`, and returns the rest. A copy has its source's name and content."""
    wanted = {entry.content for entry in files.values()}
    sources: dict[tuple[str, str], list[str]] = defaultdict(list)
    for place, entry in workspace.uploaded.items():
        if entry.is_file and entry.content in wanted and place not in workspace.index.owners:
            sources[posixpath.basename(place), entry.content].append(place)
    by_folder: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, entry in files.items():
        folder, last = posixpath.split(name)
        if found := [each for each in sources.get((last, entry.content), ()) if _may_be(each, name, entry)]:
            by_folder[folder][last] = found
    linked, homes = set(), dict[str, str]()
    for folder in sorted(by_folder):
        copies = by_folder[folder]
        home = homes[folder] = _home(folder, copies, homes.get(posixpath.dirname(folder), ""))
        for last, found in copies.items():
            place = max(
                found, key=lambda each: (each == f"{home}/{last}", _likeness(each, f"{folder}/{last}"))
            )
            editable.links[name := posixpath.join(folder, last)] = place.removeprefix("src/")
            linked.add(name)
        if home:  # What is added there later belongs to the package too.
            left_out = sorted(map(posixpath.basename, workspace.uploaded_children(home)))
            editable.folders.setdefault(folder, {}).setdefault(home.removeprefix("src/"), left_out)
    return {name: entry for name, entry in files.items() if name not in linked}


def _may_be(place: str, name: str, entry: Entry) -> bool:
    """All empty files are alike, so only the folder's name tells."""
    return entry.size > 0 or _likeness(place, name) > 1


def _home(folder: str, copies: Mapping[str, Sequence[str]], parents_home: str) -> str:
    """The checkout's folder that a package's folder is made from, if there is one."""
    votes = Counter(posixpath.dirname(place) for found in copies.values() for place in found)
    modules = Counter(
        posixpath.dirname(each) for found in copies.values() for each in found if each[-3:] == ".py"
    )
    likely = [each for each in votes if each != "src" and (modules[each] or _likeness(each, folder))]
    return max(
        likely if folder else (),
        key=lambda each: (
            bool(_likeness(each, folder)),
            votes[each],
            posixpath.dirname(each) == parents_home,
            _likeness(each, folder),
        ),
        default="",
    )


def _likeness(one: str, other: str) -> int:
    """How many names the paths share at their ends."""
    return len(posixpath.commonprefix([one.split("/")[::-1], other.split("/")[::-1]]))
