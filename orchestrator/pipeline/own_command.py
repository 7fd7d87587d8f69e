"""Runs the project's own build command, or its PEP 517 backend, and takes its builds and compiles.

Like configure, it starts from the tree that a fresh checkout has, so nothing stale can reach a wheel. Only
the files of the steps that it asks for come back, and each is then checked by its key.
"""

import json
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.action.key import Command, Variables
from orchestrator.action.model import Action, Volatile
from orchestrator.engine import graphs, preview, tally, unscheduled
from orchestrator.engine.children import Children, CompileCommand
from orchestrator.engine.compiler_calls import jobs_for
from orchestrator.engine.configure_calls import ConfigureCalls
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import LastRun
from orchestrator.engine.program_calls import ProgramCalls
from orchestrator.engine.single import SingleAttempt, count_current
from orchestrator.errors import OrchError
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.shims import programs
from orchestrator.pipeline import resume
from orchestrator.pipeline.downloads import Downloads
from orchestrator.pipeline.fresh_files import FreshFiles
from orchestrator.pipeline.pythons import private_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.rules import cuda
from orchestrator.rules.cmake_cache import cache_entries
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.actions import ActionResult
from orchestrator.store.digests import digest_text
from orchestrator.store.read_sets import NOTHING
from orchestrator.store.tree import FOLDER
from orchestrator.workspace.changes import Changes
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.file_view import UploadView
from orchestrator.workspace.fresh_tree import FreshTree
from orchestrator.workspace.index import CONFIGURE, is_private
from orchestrator.workspace.workspace import RESUMABLE

_FORMAT = "4"  # of its value
BUILD_WHEEL = ("-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", "--outdir")
ASK_REQUIREMENTS = """
import build, json, sys
try:
    found = build.ProjectBuilder(".").get_requires_for_build([*sys.argv, "wheel"][2])
except (build.BuildException, build.BuildBackendException) as error:
    sys.exit(str(error))
with open(sys.argv[1], "w") as file:
    json.dump(sorted(found), file)
"""

# A backend need not have the hook.
_BUILD_EDITABLE = """
import build, json, pyproject_hooks, sys
builder, lists = build.ProjectBuilder("."), json.loads(sys.argv[2])
settings = {name: values if values[1:] else values[0] for name, values in lists.items() if values}
try:
    try:
        builder.build("editable", sys.argv[1], settings)
    except build.BuildBackendException as error:
        if not isinstance(error.exception, pyproject_hooks.HookMissing):
            raise
        builder.build("wheel", sys.argv[1], settings)
except (build.BuildException, build.BuildBackendException) as error:
    sys.exit(str(error))
"""
SCIKIT_BUILD = "scikit_build_core.build"
_EDITABLE_VARIABLES = {"SKBUILD_EDITABLE_MODE": "redirect", "SKBUILD_EDITABLE_REBUILD": "false"}


class OwnCommand:
    def __init__(self, engine: Engine, pythons: Pythons, check_out_git: Callable[[bool], None]) -> None:
        root = self._root = engine.root
        self._engine = engine
        self._recorder = engine.recorder
        self._pythons = pythons
        self._request = root.request
        self._workspace = root.workspace
        self._check_out_git = check_out_git
        self._label = "backend" if self._request.backend else "command"
        self._defines = {name: root.for_commands(value) for name, value in self._request.defines.items()}
        self._folder = f"{root.path}/{root.project if self._request.backend else 'src'}"
        self._is_editable = bool(self._request.backend and self._request.goal)
        # These three are known even if it fails.
        self.folders: Sequence[str] = ()  # that it has built with ninja
        self.compiles: Sequence[CompileCommand] = ()
        self.installs: Sequence[tuple[str, Sequence[str]]] = ()  # its calls of `cmake --install`

    async def run(self) -> None:
        root, recorder = self._root, self._recorder
        flags = (f"-D{name}={value}" for name, value in self._defines.items())
        settings = {
            "the command or the backend differs": f"{self._request.command} {self._request.backend}",
            "Orch has been upgraded": _FORMAT,
            "the wheel is packed in another way": str(programs.packs_wheels(self._request)),
            "it builds a wheel in place of an editable package, or the reverse": str(self._is_editable),
            "an audit has found a wrong result": str(self._engine.caches.actions.evictions),
            "CMake or ninja is another one": f"{root.environment.cmake} {root.environment.ninja}",
        }
        command = Command((self._folder, *flags), Variables.of(root.environment), settings=settings)
        if self._request.backend and (known := self._engine.caches.actions.get(self._requirements_key())):
            self._engine.sharing.exportable.used(self._requirements_key())
            await private_python.add(self._pythons, json.loads(known.printed))
        last = LastRun(self._engine, "package", self._label, command, UploadView(root))
        resumption, started = resume.Resumption(self._engine, command), time.time_ns()
        if known_value := self._workspace.database.fact(RESUMABLE):
            self._take(known_value["value"])
        if value := await resumption.run(last):
            count_current(recorder, "package", self._label)
            tally.count(recorder, value["tally"], "current")
            return self._tell(value)
        if not (causes := await last.causes()):
            tally.count(recorder, last.value["tally"], "current")
            return self._tell(last.value)
        last.forget()
        if self._request.dry_run:
            await last.run(causes, self._attempt)
        elif await last.settle(
            causes, self._attempt, FreshFiles(self._engine, self._check_out_git, has_steps=True)
        ):
            tally.count(recorder, last.value["tally"], "cached")
            cuda.remember_only(root, last.value["architectures"])
        if recorder.preview:
            return last.forget()
        await resumption.allow(last.value, started)
        self._workspace.save()
        return self._tell(last.value)

    async def _attempt(self, task: SingleAttempt) -> dict[str, Any]:
        workspace, recorder = self._workspace, self._recorder

        def prepare() -> FreshTree:
            fresh_tree = FreshTree(workspace)
            self._check_out_git(True)
            workspace.make_folder("build/tmp", CONFIGURE)
            workspace.configured["build/tmp"] = FOLDER
            downloads.restore()
            return fresh_tree

        downloads, complete = Downloads(self._root, self._engine.caches.actions), False
        task.downloads, task.folder = True, self._folder
        fresh_tree = await in_thread(prepare)
        children = Children(task.attempt, fresh_tree.put_back_steps)
        configures, early, late = ConfigureCalls(self._engine), set[str](), set[str]()

        def absorb(found: Changes) -> None:
            (late if children.ninja_calls else early).update(change.path for change in found.indexed)
            fresh_tree.absorb(found)

        options = RunOptions(
            answer_program=ProgramCalls(self._engine, children, configures.answer).answer,
            answer=partial(graphs.run_nested, self._engine, children),
            absorb=absorb,
        )
        try:
            await self._execute(task, options, children)
            complete = True
        except preview.Stop:
            return {}
        except OrchError as error:
            raise (children.failure if task.failed_command else None) or error from None
        finally:
            self.folders = sorted(children.folders) or self.folders
            self.compiles = [*(() if complete else self.compiles), *children.compiles]
            await in_thread(fresh_tree.discard)
            downloads.keep(complete)
            workspace.save()
        workspace.forget_steps(
            [name for name in workspace.database.records if scope_of(name) not in children.scopes]
        )
        cuda.remember_calls(self._root, "", children.architectures)
        unscheduled.count_objects(
            self._root, recorder, label := f"the {self._label}", CONFIGURE, workspace.configured
        )
        task.children.update(configures.names)
        task.given = downloads.restored
        return {
            "tally": tally.of(recorder, recorder.stages, label),
            "folders": sorted(children.folders),
            "compiles": [each._replace(command=recorder.mask(each.command)) for each in children.compiles],
            "installs": children.install_calls if self.installs_again else [],
            "resume": await self._for_resuming(task, children, early, late),
            "architectures": sorted(children.architectures | children.nested_architectures),
        }

    @property
    def installs_again(self) -> bool:
        """scikit-build-core only packs what CMake installs. An editable package needs no wheel."""
        return self._is_editable and self._request.backend == SCIKIT_BUILD

    async def _for_resuming(
        self, task: SingleAttempt, children: Children, early: set[str], late: set[str]
    ) -> dict[str, Any] | None:
        """A command that packs what was built would have to run again after nearly every edit."""
        if any(each.volatile not in (None, Volatile.CHILD) for each in task.results):
            return None
        found = await in_thread(resume.describe, self._engine, children, early, late, not self.installs_again)
        if not found or (any(map(is_private, found["used"])) and not self._request.goal):
            return None
        return {**found, "reads": self._engine.caches.actions.put_read_set(found["reads"])}

    async def _execute(self, task: SingleAttempt, options: RunOptions, children: Children) -> None:
        root, request = self._root, self._request
        variables = programs.for_own_command(root, self._defines, jobs_for(self._engine.fleet))
        variables |= _EDITABLE_VARIABLES if self.installs_again else {}
        action = Action(argv=(), folder=self._folder, variables=variables)

        async def run(*argv: str) -> None:
            result = await task.run(replace(action, argv=argv), options, children)
            task.check(result, request.command or shlex.join(argv), f"the project's {self._label} failed")

        if request.command:
            return await run("/bin/sh", "-c", root.for_commands(request.command))
        python = f"{root.path}/python/bin/python"
        kind, settings = "editable" if self._is_editable else "wheel", self._meson_settings()
        await run(python, "-I", "-c", ASK_REQUIREMENTS, f"{task.scratch_seen_at}/requires.json", kind)
        added = await private_python.add(
            self._pythons, json.loads((task.scratch / "requires.json").read_bytes())
        )
        actions, key = self._engine.caches.actions, self._requirements_key()
        actions.put(key, key, actions.put_read_set(NOTHING), ActionResult({}, json.dumps(added), 0))
        self._engine.sharing.exportable.used(key)
        if self._is_editable:
            return await run(
                python, "-I", "-c", _BUILD_EDITABLE, f"{root.build_folder}/dist", json.dumps(settings)
            )
        flags = (f"--config-setting={name}={value}" for name, values in settings.items() for value in values)
        return await run(python, "-I", *BUILD_WHEEL, f"{root.build_folder}/dist", *flags)

    def _requirements_key(self) -> str:
        """No result holds in another checkout until that has the packages that the backend asked for."""
        root, names = self._root, ("pyproject.toml", "setup.py", "setup.cfg")
        files = (root.workspace.uploaded.get(f"{root.project}/{name}") for name in names)
        return digest_text(
            "requirements", Variables.of(root.environment).digest, *self._request.requires, *map(repr, files)
        )

    def _meson_settings(self) -> dict[str, list[str]]:
        """Its usual build folder would be gone afterwards, with the generated headers."""
        if self._request.backend != "mesonpy":
            return {}
        flags = ["-Dbuildtype=debug"] if self._defines.get("CMAKE_BUILD_TYPE") == "Debug" else []
        flags += (
            f"-D{name}={value}" for name, value in self._defines.items() if not name.startswith("CMAKE_")
        )
        return {"build-dir": [f"{self._root.build_folder}/meson"], "setup-args": flags}

    def _take(self, value: dict[str, Any]) -> None:
        self.folders, self.installs = value["folders"], value["installs"]
        self.compiles = [CompileCommand(*row) for row in value["compiles"]]

    def _tell(self, value: dict[str, Any]) -> None:
        self._take(value)
        root, recorder, folders = self._root, self._recorder, self.folders
        caches = [cache_entries(root, folder) for folder in folders]
        name = next((cache["CMAKE_PROJECT_NAME"] for cache in caches if "CMAKE_PROJECT_NAME" in cache), "")
        recorder.project = recorder.project._replace(name=name)
        if not folders and "compile" not in recorder.stages.values():
            text = f"The project's {self._label} made no compile that Orch could distribute or cache."
            if self._has_cmake_project():
                text += " To build the CMake project itself, pass --target all."
            recorder.note(text, warning=True)
        known = set().union(*caches)
        lost = [name for name in self._defines if name.partition(":")[0] not in known]
        is_unheard = bool(self._request.backend) and not self._has_cmake_project()
        if lost and self._request.backend != "mesonpy" and (known or is_unheard):
            recorder.note(
                f"-D{lost[0]} did not reach CMake. The {self._label} gets it in CMAKE_ARGS; try --env too.",
                True,
            )

    def _has_cmake_project(self) -> bool:
        return f"{self._root.project}/CMakeLists.txt" in self._workspace.uploaded
