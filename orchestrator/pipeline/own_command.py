"""Runs the project's own build command, or its PEP 517 backend, with Orch standing in for ninja.

Like configure, it starts from the tree that a fresh checkout has, so nothing stale can reach a wheel. Only
the files of the steps that it asks for come back, and each is then checked by its key.
"""

import json
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.context import Context
from orchestrator.engine import graphs, preview, unscheduled
from orchestrator.engine.single import Task, count_current, run_single
from orchestrator.errors import OrchError
from orchestrator.executors.shims import programs
from orchestrator.executors.shims.nesting import Nested, Nesting
from orchestrator.executors.shims.shim_server import ShimServer
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.pythons import private_python
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.digests import digest_text
from orchestrator.store.tree import FOLDER, Tree
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.fresh_tree import FreshTree
from orchestrator.workspace.index import CONFIGURE
from orchestrator.workspace.lock import LockHold

FACT = "command"
BUILD_WHEEL = ("-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", "--outdir")
ASK_REQUIREMENTS = """
import build, json, sys
try:
    found = build.ProjectBuilder(".").get_requires_for_build("wheel")
except (build.BuildException, build.BuildBackendException) as error:
    sys.exit(str(error))
with open(sys.argv[1], "w") as file:
    json.dump(sorted(found), file)
"""
_CAUSES = {
    "files": "a file of the checkout changed",
    "git": "git's refs, index or dirty state changed",
    "command": "the command or a -D differs",
    "environment": "its environment differs",
    "outside": "a compiler, or a file or folder outside the checkout, changed",
    "evictions": "an audit has found a wrong result",
}


class OwnCommand:
    def __init__(self, context: Context, check_out_git: Callable[[bool], None]) -> None:
        self._context = context
        self._request = context.request
        self._workspace = context.workspace
        self._check_out_git = check_out_git
        self._label = "backend" if self._request.backend else "command"
        self._defines = {name: context.for_commands(value) for name, value in self._request.defines.items()}
        self._folder = f"{context.root}/{context.project if self._request.backend else 'src'}"
        self._nested = Nested(0)

    async def run(self) -> None:
        context, database = self._context, self._workspace.database
        last = database.fact(FACT)
        if causes := await self._causes(last):
            database.put_fact(FACT, None)
            database.put_fact("configure", None)
            self._workspace.save()
            await run_single(context, "package", self._label, causes, self._attempt)
            if context.recorder.preview:
                return
            last = await self._remember()
        else:
            count_current(context, "package", self._label)
            for name, stage in last["settled"].items():
                context.recorder.count(stage, name, "current")
            context.made.settled.update(last["settled"])
            context.made.toolchains.update(last["toolchains"])
        unscheduled.note_objects(context, f"the {self._label}", CONFIGURE, self._workspace.configured)
        self._tell(last["folders"])

    async def _causes(self, last: Any) -> list[str]:
        if not last:
            return ["it has not succeeded in this workspace yet"]
        if last["volatile"]:
            return ["one of its steps is never cacheable"]
        inputs = await in_thread(self._inputs, last["outside"])
        before = {"evictions": "0", **last["inputs"]}  # An older record does not count them.
        causes = [text for name, text in _CAUSES.items() if inputs[name] != before[name]]
        edited = await in_thread(self._edited, last["inputs"]["files"]) if _CAUSES["files"] in causes else []
        return [*edited, *causes[bool(edited) :]]

    def _edited(self, last_tree: str) -> list[str]:
        with suppress(BadBlobError):
            old, new = (
                Tree.decode(self._workspace.blobs.get(each)).entries
                for each in (last_tree, self._request.source.tree)
            )
            return [
                f"`{path}` {'is gone' if path not in new else 'changed' if path in old else 'is new'}"
                for path in sorted({path for path, entry in old.items() ^ new.items() if entry != FOLDER})
            ]
        return []

    def _inputs(self, outside: Sequence[str]) -> dict[str, str]:
        context, request = self._context, self._request
        context.files.forget_outside()

        def state(path: str) -> str:
            """A folder's time tells of a header that has appeared in it."""
            entry = context.files.entry(path)
            return str(os.stat(context.files.on_disk(path)).st_mtime_ns if entry == FOLDER else entry)

        return {
            "files": request.source.tree,
            "git": context.git_state,
            "command": digest_text(request.command, request.backend, self._folder, repr(self._defines)),
            "environment": digest_text(repr(context.environment)),
            "outside": digest_text(*map(state, (context.environment.cmake, *outside))),
            "evictions": str(context.actions.evictions),
        }

    async def _remember(self) -> dict[str, Any]:
        context, nested = self._context, self._nested
        outside = sorted(
            path for path in nested.paths if path.startswith("/") and not context.files.locate(path)
        )
        fact = {
            "inputs": await in_thread(self._inputs, outside),
            "outside": outside,
            "volatile": nested.volatile or bool(nested.failure),
            "folders": sorted(nested.folders),
            "settled": context.made.settled,
            "toolchains": context.made.toolchains,
        }
        records = self._workspace.database.records
        self._workspace.forget_steps([name for name in records if scope_of(name) not in nested.scopes])
        self._workspace.database.put_fact(FACT, fact)
        self._workspace.save()
        return fact

    async def _attempt(self, task: Task) -> None:
        context, workspace = self._context, self._workspace

        def prepare() -> FreshTree:
            fresh_tree = FreshTree(workspace)
            self._check_out_git(True)
            workspace.make_folder("build/tmp", CONFIGURE)
            workspace.configured["build/tmp"] = FOLDER
            downloads.restore()
            return fresh_tree

        downloads, complete = Downloads(context), False
        task.downloads, task.folder = True, self._folder
        async with LockHold(context.lock, exclusive=True) as hold:
            fresh_tree = await in_thread(prepare)
            self._nested = Nested(task.attempt, fresh_tree.put_back_steps)
            nesting = Nesting(context, hold, self._nested, graphs.run_nested, fresh_tree.absorb)
            try:
                await self._execute(task, ShimServer(context, task.layer, nesting.answer))
                complete = True
            except preview.Stop:
                pass
            except OrchError as error:
                raise (self._nested.failure if task.failed_command else None) or error from None
            finally:
                fresh_tree.absorb(await nesting.scan())
                await in_thread(fresh_tree.discard)
                downloads.keep(complete)
                workspace.save()

    async def _execute(self, task: Task, server: ShimServer) -> None:
        context, request = self._context, self._request
        variables = programs.for_own_command(context, self._defines)

        async def run(*argv: str) -> None:
            launch = context.launch(argv, task.layer, variables, direct=True, folder=self._folder)
            shown = request.command or shlex.join(argv)
            task.check(await server.run(task.heard(launch)), shown, f"the project's {self._label} failed")

        if request.command:
            return await run("/bin/sh", "-c", context.for_commands(request.command))
        python = f"{context.root}/python/bin/python"
        await run(python, "-I", "-c", ASK_REQUIREMENTS, f"{context.scratch_of(task.layer)}/requires.json")
        await private_python.add(context, json.loads(Path(task.layer, "scratch/requires.json").read_bytes()))
        return await run(python, "-I", *BUILD_WHEEL, f"{context.build_folder}/dist", *self._meson_settings())

    def _meson_settings(self) -> list[str]:
        own = (f"-D{name}={value}" for name, value in self._defines.items() if not name.startswith("CMAKE_"))
        return [f"--config-setting=setup-args={flag}" for flag in own if self._request.backend == "mesonpy"]

    def _tell(self, folders: Sequence[str]) -> None:
        context = self._context
        caches = [cache_entries(context, folder) for folder in folders]
        name = next((cache["CMAKE_PROJECT_NAME"] for cache in caches if "CMAKE_PROJECT_NAME" in cache), "")
        context.made.project = context.made.project or name
        if not folders:
            context.recorder.note(
                f"The project's {self._label} never called ninja, so nothing was distributed or cached."
                + " To build the CMake project itself, pass --target all." * self._has_cmake_project(),
                warning=True,
            )
        known = set().union(*caches)
        lost = [name for name in self._defines if name.partition(":")[0] not in known]
        is_unheard = bool(self._request.backend) and not self._has_cmake_project()
        if lost and self._request.backend != "mesonpy" and (known or is_unheard):
            context.recorder.note(
                f"-D{lost[0]} did not reach CMake. The {self._label} gets it in CMAKE_ARGS; try --env too.",
                True,
            )

    def _has_cmake_project(self) -> bool:
        return f"{self._context.project}/CMakeLists.txt" in self._workspace.uploaded
