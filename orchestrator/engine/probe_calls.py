"""Serves compiler probes, and clones of a fixed commit, from the action cache."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.action.key import Command, Key, Variables
from orchestrator.action.lasting import why_unshared
from orchestrator.action.observations import Fact
from orchestrator.action.reads import parsed, paths_read, start_of
from orchestrator.compilers.names import COMPILER
from orchestrator.compilers.toolchain import is_opaque_script
from orchestrator.engine import sharing
from orchestrator.engine.engine import Engine
from orchestrator.engine.followed_call import CallView, Followed, FollowedCalls
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims import programs
from orchestrator.executors.shims.program_server import ProgramCall
from orchestrator.rules import called_line, cmake_line
from orchestrator.sandbox import symptoms
from orchestrator.store.digests import digest_bytes
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.effects import Effects

_log = logging.getLogger(__name__)
_RANDOM_NAME = re.compile(r"(?<=cmTC_)[0-9a-f]{5}\b|(?<=TryCompile-)[A-Za-z0-9]{6}\b")
_TRY_COMPILE_FOLDER = re.compile(r"/CMakeFiles/(CMakeScratch/TryCompile-\w+|CMakeTmp)$")
_CLOCK = re.compile(rb"__(DATE|TIME|TIMESTAMP)__")
_LARGEST_FOLDER = 100  # files
Rename = Callable[[bytes], bytes]


class ProbeCalls:
    def __init__(self, engine: Engine, calls: FollowedCalls) -> None:
        self._engine = engine
        self._calls = calls
        self._actions = engine.caches.actions
        self._reads_cache = not (engine.root.request.no_cache or engine.root.request.audit)

    async def answer(self, call: ProgramCall, caller: Caller) -> bool:
        """Whether the call is of these kinds, and has been dealt with."""
        name = posixpath.basename(call.program)
        script = cmake_line.clone_script(call.argv) if name == "cmake" else ""
        is_try_compile = name == "ninja" and _TRY_COMPILE_FOLDER.search(call.folder)
        is_probe = COMPILER.fullmatch(name) and called_line.is_probe_of_a_file(call.argv, call.folder)
        if not ((script or is_try_compile or is_probe) and (view := await self._calls.view(call, caller))):
            return False
        if script:
            await self._clone(call, caller, view, posixpath.join(call.folder, script))
        else:
            await self._probe(call, caller, view, bool(is_try_compile))
        return True

    async def _probe(self, call: ProgramCall, caller: Caller, view: CallView, is_try_compile: bool) -> None:
        """CMake gives each try-compile random names. They are left out of the key, and of what is stored."""
        root, view = view.root, view.without_times()
        names = dict.fromkeys(re.findall(r"cmTC_\w{5}|TryCompile-\w{6}", f"{call.folder} {call.argv[-1]}"))
        pairs = [(name, _RANDOM_NAME.sub(lambda found: "#" * len(found[0]), name)) for name in names]
        hide, show = _replacing(pairs), _replacing([(blank, name) for name, blank in pairs])
        if is_try_compile:
            places = root.workspace.index.below(root.files.locate(call.folder))
            own = [f"{root.path}/{place}" for place in places[:_LARGEST_FOLDER]]
            if len(places) > _LARGEST_FOLDER:
                return
        else:
            own = [posixpath.join(call.folder, word) for word in call.argv[1:]]
        texts = {
            path: view.caller.read(path)
            for path in own
            if root.files.locate(path) and root.files.digest(path)
        }
        files = sorted((_renamed(hide, path), digest_bytes(hide(text))) for path, text in texts.items())
        variables = programs.of_caller(self._engine.root, call.variables)
        environment = replace(root.environment, variables=variables)
        command = Command(
            tuple(_renamed(hide, word) for word in (call.folder, call.program, *call.argv)),
            Variables.for_compilers(environment),
            files=files,
            settings={"PATH": call.variables.get("PATH", ""), "evictions": str(self._actions.evictions)},
        ).with_hardware(root.sandbox.hardware)
        found = await sharing.look_up(root, self._actions, command, view) if self._reads_cache else None
        if found and await self._calls.repeat(call, caller, found.effects, show):
            self._engine.sharing.exportable.used(found.key.digest)
            self._calls.children.answered += found.key.reads
            self._calls.children.answered += (
                f"{Fact.CONTENT}:{path}" for path in texts if not is_try_compile
            )
            return
        ran = await self._calls.follow(call, caller, view, is_alone=True)
        _log.debug(
            "the probe in %s has run, and is kept: %s", call.folder, is_kept := ran and _is_pure(ran, view)
        )
        if ran and is_kept:
            inside = f"{call.folder}/" if is_try_compile else "\0"
            reads = (
                f"{fact}:{path}" for fact, path in parsed(ran.reads) if not f"{path}/".startswith(inside)
            )
            key = await sharing.key_of(command, view, sharing.shared_reads(view, reads))
            self._store(key, self._hidden(ran.effects, hide) if pairs else ran.effects)

    async def _clone(self, call: ProgramCall, caller: Caller, view: CallView, script: str) -> None:
        """Its script has the repository, the commit and every path."""
        files = view.root.files
        text = os.fsdecode(view.caller.read(script)) if files.locate(script) and files.digest(script) else ""
        if not (clone := cmake_line.fixed_clone(text)) or not (top := files.locate(clone.folder)):
            return
        if files.entry(clone.stamp) or not view.root.workspace.index.is_empty(top):
            return
        info = files.digest(clone.stamp.replace("-gitclone-lastrun", "-gitinfo"))
        command = Command((call.program, text, info), Variables({}))
        found = await sharing.look_up(view.root, self._actions, command, view) if self._reads_cache else None
        if found and await self._calls.repeat(call, caller, found.effects):
            self._engine.sharing.exportable.used(found.key.digest)
            return
        ran = await self._calls.follow(call, caller, view, is_alone=True)
        if ran and not ran.effects.status and ran.effects.entries.get(f"{top}/.git") == FOLDER:
            self._store(Key(command), replace(ran.effects, output="", errors=""))

    def _store(self, key: Key, effects: Effects) -> None:
        is_private = self._engine.recorder.mask.finds_credential(effects.output + effects.errors)
        if not (is_private or self._engine.sharing.is_second_run):
            sharing.store(self._actions, key, effects)
            self._engine.sharing.exportable.used(key.digest)

    def _hidden(self, effects: Effects, hide: Rename) -> Effects:
        blobs, files = self._engine.root.workspace.blobs, {}
        for path, left in effects.files.items():
            if left.entry and left.entry.is_file:
                content = blobs.put(hide(blobs.get(left.entry.content)))
                left = left._replace(entry=left.entry._replace(content=content))
            files[_renamed(hide, path)] = left
        output, errors = _renamed(hide, effects.output), _renamed(hide, effects.errors)
        return replace(effects, files=files, output=output, errors=errors)


def _is_pure(ran: Followed, view: CallView) -> bool:
    """A failure counts only if the compiler or the linker has said what is wrong with its input."""
    files, effects = view.root.files, ran.effects
    if effects.status and not symptoms.rejects_input(effects.output + effects.errors):
        return False
    if why_unshared(ran.trace, files, True, False) or any(
        is_opaque_script(files, each) for each in ran.trace.programs
    ):
        return False
    sources = (path for path in paths_read(ran.reads) if files.locate(path))
    return not any(_CLOCK.search(start_of(files, path, 1 << 20)) for path in sources)


def _replacing(pairs: Iterable[tuple[str, str]]) -> Rename:
    encoded = [(old.encode(), new.encode()) for old, new in pairs]

    def rename(text: bytes) -> bytes:
        for old, new in encoded:
            text = text.replace(old, new)
        return text

    return rename


def _renamed(rename: Rename, text: str) -> str:
    return os.fsdecode(rename(os.fsencode(text)))
