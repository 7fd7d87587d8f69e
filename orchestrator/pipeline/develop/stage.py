"""Works out the editable package of a finished build."""

import re
from dataclasses import dataclass
from functools import partial

from orchestrator.engine.engine import Engine
from orchestrator.errors import UsageError
from orchestrator.package import links, wheel
from orchestrator.pipeline import collect, install, local_files, runtime_files
from orchestrator.pipeline.build_view import BuildView
from orchestrator.pipeline.built import Built
from orchestrator.pipeline.develop import origins, packer
from orchestrator.pipeline.develop.backends import Redirects
from orchestrator.pipeline.own_command import OwnCommand
from orchestrator.pipeline.package import staged
from orchestrator.pipeline.package.run_paths import relocated
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.pipeline.verify.environment import IN_SITE_PACKAGES
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.tree import FOLDER, Entries
from orchestrator.wire.editable import SITE, Editable
from orchestrator.wire.messages import Package

_NOT_IMPORTED = re.compile(r"[^/]+\.(dist-info|data)/|[^/]+\.(pth|start)$")
_STAGED = re.compile(r"/wheel/(?:(?:plat|pure)lib/|(?=(scripts|headers|data)/))")


@dataclass(frozen=True)
class Site:
    editable: Editable
    files: Entries  # the built ones, as local files


async def develop(engine: Engine, pythons: Pythons, built: Built) -> None:
    if not (site := await site_of(engine, pythons, built)):
        raise UsageError(
            "the project makes no Python package to install",
            "Give the project a backend in pyproject.toml, or set `package` in orch.toml. "
            "For a program, use `orch run`.",
        )
    notes = await in_thread(runtime_files.coverage_notes, engine)
    site.editable.counters_below = engine.root.path if notes else ""
    local_files.offer(engine, SITE, site.files | notes)
    engine.recorder.update(editable=engine.root.workspace.blobs.put(site.editable.encode()))


async def site_of(engine: Engine, pythons: Pythons, built: Built) -> Site | None:
    """None if the config makes no wheel."""
    root, editable = engine.root, Editable()
    if not (members := await _members(engine, pythons, built)):
        return None
    members = {IN_SITE_PACKAGES.sub("", name): entry for name, entry in members.items() if entry != FOLDER}
    redirects = Redirects(engine, editable)
    if root.request.backend:
        members = await in_thread(redirects.follow, members, built.folders)
    editable.installed = {name: entry for name, entry in members.items() if _NOT_IMPORTED.match(name)}
    files = {name: entry for name, entry in members.items() if name not in editable.installed}
    files = await in_thread(origins.link_copies, root.workspace, files, editable)
    files = await relocated(root, "editable", files) | redirects.built
    names = (
        name.partition("/")[0].partition(".")[0] for name in (*files, *editable.links, *editable.folders)
    )
    editable.tops = sorted(set(filter(str.isidentifier, names)))
    in_place = {place: root.workspace.index.entries[place] for place in redirects.in_place}
    return Site(editable, {f"{SITE}/{name}": entry for name, entry in files.items()} | in_place)


async def _members(engine: Engine, pythons: Pythons, built: Built) -> Entries:
    """What its wheel holds, or would hold."""
    root, asked = engine.root, engine.root.request.package or Package()
    if asked.kind == "archive" or not (asked.kind or built.command or root.request.artifacts):
        return {}
    if not (asked.folder or asked.command):
        tree = collect.wheels_of_command(engine) if built.command and not root.request.artifacts else {}
        tree = tree or (await built.collect(engine) if asked.kind or root.request.artifacts else {})
        if wheels := {name: entry for name, entry in tree.items() if name.endswith(".whl")}:
            members = await packer.unpacked(root, wheels)
            return members | await _installed(engine, built.command, members)
        if not asked.kind:
            return {}
    else:
        tree = await in_thread(collect.below, engine, asked.folder) if asked.folder else {}
    if pack := staged.packer_of(engine, pythons, asked, tree):
        return await packer.members(engine, staged.command_for(engine, asked, {}), pack)
    _, members = await staged.members_by_orch(engine, asked, tree, set())
    return members


async def _installed(engine: Engine, command: OwnCommand | None, members: Entries) -> Entries:
    """The backend's wheel may be older than the last build. What CMake installs now takes its place."""
    data = wheel.metadata_folder(members).removesuffix(".dist-info") + ".data/"
    found: Entries = {}
    for number, (folder, words) in enumerate(command.installs if command else ()):
        argv = tuple(word for word in words if word != "--strip")
        tree = await install.stage(engine, f"install {number + 1}" if number else "install", argv, folder)
        names = {
            path: (data if at[1] else "") + path[at.end() :] for path in tree if (at := _STAGED.search(path))
        }
        gather = partial(links.gather, links.InMemory(tree, BuildView(engine.root)), names, keep_links=False)
        found |= await in_thread(gather)
    return found
