"""Answers a command's calls of compilers and of make.

A compile is a pure step with no record: it runs on the caller's view of the files, and the caller owns its
outputs. At any doubt the real compiler runs instead, under the caller's tracer.
"""

import logging
import os
import posixpath
import secrets
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from itertools import filterfalse

from orchestrator.action.key import Key
from orchestrator.action.model import Result
from orchestrator.action.reads import paths_read, split
from orchestrator.compilers import compile_line
from orchestrator.compilers.names import COMPILER, MAKES, OTHER_COMPILER
from orchestrator.credentials import is_secret_setting
from orchestrator.engine.called_compile import CalledCompile, NoWorkerError, OneStep
from orchestrator.engine.children import Children, CompileCommand
from orchestrator.engine.clean_steps import CleanSteps
from orchestrator.engine.engine import Engine
from orchestrator.engine.manifest_build import ManifestBuild
from orchestrator.engine.refusals import Refusals
from orchestrator.executors.caller import Caller
from orchestrator.executors.shims import programs
from orchestrator.executors.shims.program_server import Exit, FileChange, ProgramCall
from orchestrator.executors.workers import Workers
from orchestrator.rules import called_line, make_line
from orchestrator.rules.estimates import MAKE_JOB_MEMORY
from orchestrator.rules.manifest import NoManifest
from orchestrator.rules.plan import Plan
from orchestrator.sandbox.host_view import within
from orchestrator.sandbox.threads import in_thread
from orchestrator.schedule.protocol import Done, Need, Outcome, Run, Start, Verdict
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.folders import remove
from orchestrator.store.tree import is_utf8
from orchestrator.workspace.caller_view import CallerView
from orchestrator.workspace.index import is_private

_log = logging.getLogger(__name__)
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", "/run")  # Each command has its own.
_OF_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES")
_MOST_JOBS = 512
_MOST_ENVIRONMENTS = 16
_ROUNDS = 3
_MANY_COMPILES = 8


def jobs_for(fleet: Workers) -> int:
    """Two for each slot, so that the next compile is there when one ends."""
    return min(_MOST_JOBS, 2 * (sum(worker.slots for worker in fleet.workers()) or os.cpu_count() or 1))


class CompilerCalls:
    """Those of one attempt."""

    def __init__(self, engine: Engine, children: Children) -> None:
        self._engine = engine
        self._children = children
        self._refusals = Refusals(engine.fleet, engine.recorder)
        self._builds: dict[tuple[object, ...], ManifestBuild] = {}  # by view and variables
        self._has_waited = False  # for a worker, in vain
        self._is_serial = False  # It has started a make with no -j.
        self._compiles = 0
        self._outputs: Counter[str] = Counter()  # how many calls have made each

    async def answer(self, call: ProgramCall, caller: Caller) -> None:
        name = posixpath.basename(call.argv[0])
        if name in MAKES:
            await self._give_jobs(call, caller)
        elif not (COMPILER.fullmatch(name) or OTHER_COMPILER.fullmatch(name)):
            return
        elif called_line.is_probe(call.argv, call.folder):
            call.run_unchanged()
        elif not (COMPILER.fullmatch(name) and await self._compile(call, caller)):
            await self._engine.run_graph(_Unchanged(call), False, self._children.parent, beside_parent=True)

    async def _give_jobs(self, call: ProgramCall, caller: Caller) -> None:
        """A makefile that nobody has run in parallel may lack a dependency, and then silently go wrong."""
        asked, jobs = make_line.jobs_of_call(call.argv, call.variables), jobs_for(self._engine.fleet)
        if asked is None or asked >= jobs:
            return
        if not asked:
            view = None if caller.keeps_jobs else await caller.view(call)
            if not (view and make_line.is_generated(call.argv, call.folder, view.read)):
                self._is_serial = True
                return
            caller.got_unasked_jobs = True
        call.replace_arguments([*call.argv, f"-j{jobs}"])

    async def _compile(self, call: ProgramCall, caller: Caller) -> bool:
        """Whether the call has its answer."""
        words, variables = (call.program, *call.argv[1:]), call.variables
        if called_line.tells_more(words) or any(name in variables for name in called_line.DEPFILE_VARIABLES):
            return False
        if not all(map(is_utf8, (call.folder, *words, *variables, *variables.values()))):
            return False
        name = ""
        for _ in range(_ROUNDS):
            if not (view := await caller.view(call)):
                return False
            build, position = self._build_for(call, view), view.workspace.index.position
            plan = await build.planner.of_call(words, call.folder)
            if plan and not name:
                command = CompileCommand(call.folder, plan.source, plan.outputs[0], shlex.join(words))
                self._children.compiles.append(command)
            if why := self._obstacle(build, plan, call, view) if plan else "Orch does not understand it":
                _log.debug("%s runs unchanged: %s", " ".join(words)[-200:], why)
                return False
            assert plan
            if not name:
                self._outputs[plan.name] += 1
                name = plan.name if (count := self._outputs[plan.name]) == 1 else f"{plan.name} {count}"
            made = await self._settle(build, plan := replace(plan, name=name))
            if not made and self._engine.sharing.is_second_run:  # That is no reason to build it all again.
                self._children.called.is_volatile = True
                call.finish(Exit(1))
                return True
            if not made:
                if not view.doubt():
                    return False
                continue
            changed = set(view.workspace.index.changes_after(position)).difference(made[1].changed.returned)
            is_stale = view.doubt((*paths_read(made[0].reads), *plan.named))
            if not (is_stale or build.keys.is_affected(plan, made[0], changed)):
                return await self._deliver(call, caller, plan, *made)
        return False

    async def _settle(self, build: ManifestBuild, plan: Plan) -> tuple[Key, Result] | None:
        if self._has_waited and not self._engine.fleet.workers():
            return None
        called = CalledCompile(build, plan, self._refusals)
        try:
            made = await called.settle(self._children.parent)
        except NoWorkerError:
            self._has_waited = True
            return None
        self._children.has_compile_error |= called.has_error
        return made

    def _build_for(self, call: ProgramCall, view: CallerView) -> ManifestBuild:
        outer = self._engine.root
        variables = {
            name: value
            for name, value in programs.of_caller(outer, call.variables).items()
            if name not in _OF_MAKE and not is_secret_setting(name, value)
        }
        if (key := (view, *variables.items())) not in self._builds:
            if len(self._builds) >= _MOST_ENVIRONMENTS:
                self._builds.clear()
            request = replace(
                outer.request, environment=replace(outer.request.environment, variables=variables)
            )
            root = outer.nested(request, view.workspace)
            steps = CleanSteps(root.workspace.index, NoManifest(root.files, root.build_folder), [])
            self._builds[key] = ManifestBuild(replace(self._engine, root=root), steps)
        return self._builds[key]

    def _obstacle(self, build: ManifestBuild, plan: Plan, call: ProgramCall, view: CallerView) -> str:
        """What a worker would not find as the caller has it."""
        root, line, tools = build.engine.root, plan.compile, plan.toolchain.tools if plan.toolchain else {}
        files = root.files
        assert line
        if not (root.place_of(plan.outputs[0]) and root.place_of(f"{plan.folder}/_")) or line.output.endswith(
            "ch"
        ):
            return "it makes no object in the workspace"
        if any(files.locate(path) and files.digest(path) for path in tools):
            return "the compiler lies in the workspace"
        forced = (posixpath.join(plan.folder, name) for name in line.forced)
        folders = (*plan.search, *map(posixpath.dirname, (plan.source, *forced)))
        if view.precompiled and any(
            within(place, [top for top in files.places(folders) if top]) for place in view.precompiled
        ):
            return "it may find a precompiled header"
        if any(view.has_written(path) and not files.entry(path) for path in plan.named if is_private(path)):
            return "it names a library that its caller has made"
        links = (files.resolve(f"{root.path}/{place}") for place in view.workspace.index.symlinks)
        paths = [posixpath.normpath(files.resolve(path)) for path in (*folders, *plan.named, *tools, *links)]
        outside = [path for path in paths if not files.relative(path) and not within(root.path, [path])]
        lasting = [root.path, *root.environment.mounts]

        def is_temporary(path: str) -> bool:
            return within(path, _TEMPORARY) and not within(path, lasting)

        if any(map(is_temporary, outside)):
            return "it uses a temporary folder"
        view.written_outside = set(filterfalse(is_temporary, view.written_outside))
        if outside and any(within(path, outside) for path in view.written_outside):
            return "its caller has written to one of its folders outside the workspace"
        logical = call.variables.get("PWD", call.folder)
        if line.has_lines and logical != call.folder and files.resolve(logical) == call.folder:
            return "its debug information would name its folder by a symlink"
        return ""

    async def _deliver(self, call: ProgramCall, caller: Caller, plan: Plan, key: Key, result: Result) -> bool:
        root, outputs = self._engine.root, result.changed.returned
        assert plan.compile
        assert plan.toolchain
        if not all(entry.is_file for entry in outputs.values()):
            return False
        words, folder = compile_line.with_output(call.argv), caller.scratch / secrets.token_hex(8)
        depfile = called_line.depfile_of(words, plan.compile, plan.toolchain.family)
        targets = [f"{root.path}/{place}" for place in outputs] + ([depfile.path] if depfile else [])

        def lay_out() -> None:
            folder.mkdir()
            for number, entry in enumerate(outputs.values()):
                os.rename(root.workspace.blobs.copy_out(entry, 0), folder / str(number))
            if depfile:
                start = "" if plan.source in words else plan.folder
                system = plan.toolchain.search if plan.toolchain else ()
                (folder / str(len(outputs))).write_bytes(
                    os.fsencode(depfile.text(split(key.reads)[0], start, system))
                )

        try:
            await in_thread(lay_out)
            self._account_for(plan, key, result)
            seen_at = f"{caller.scratch_seen_at}/{folder.name}"
            copies = [FileChange("copy", path, f"{seen_at}/{number}") for number, path in enumerate(targets)]
            call.finish(Exit(errors=result.output), copies)
            await call.ended()
        except BadBlobError:
            return False
        finally:
            remove(folder)
        return True

    def _account_for(self, plan: Plan, key: Key, result: Result) -> None:
        recorder, children = self._engine.recorder, self._children
        children.steps.add(plan.name)
        children.called.add(plan, key, bool(result.volatile))
        children.architectures.update(plan.architectures)
        self._compiles += 1
        if self._is_serial and self._compiles == _MANY_COMPILES:
            recorder.note(
                "make compiles one source at a time. If its makefile allows, -j2 will fill the cluster."
            )
        if plan.toolchain:
            recorder.toolchains[plan.toolchain.name] = plan.toolchain.fingerprint
        recorder.called_objects.update(entry.content for entry in result.changed.returned.values())
        recorder.stages[plan.name] = plan.stage
        recorder.count(plan.stage, plan.name, "cached" if result.cache_hit else "ran")


@dataclass
class _Unchanged(OneStep):
    """A link, say. It takes a slot, since make has been given the jobs of the whole cluster."""

    call: ProgramCall

    async def check(self, step: int) -> Verdict:
        return Run(Need.COORDINATOR, memory=MAKE_JOB_MEMORY)

    async def attempt(self, start: Start) -> Outcome:
        self.call.run_unchanged()
        await self.call.ended()
        return Done()
