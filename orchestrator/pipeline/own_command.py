"""Runs the project's own build command, or its PEP 517 backend, and takes its builds and compiles.

Like configure, it starts from the tree that a fresh checkout has, so nothing stale can reach a wheel. Only
the files of the steps that it asks for come back, and each is then checked by its key.
"""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.action.key import Command, Variables
from orchestrator.action.model import Action
from orchestrator.engine import graphs, preview, tally, unscheduled
from orchestrator.engine.children import Children
from orchestrator.engine.compiler_calls import jobs_for
from orchestrator.engine.configure_calls import ConfigureCalls
from orchestrator.engine.engine import Engine
from orchestrator.engine.last_run import LastRun
from orchestrator.engine.program_calls import ProgramCalls
from orchestrator.engine.single import SingleAttempt
from orchestrator.errors import OrchError
from orchestrator.executors.executor import RunOptions
from orchestrator.executors.shims import programs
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
from orchestrator.workspace.database import scope_of
from orchestrator.workspace.file_view import UploadView
from orchestrator.workspace.fresh_tree import FreshTree
from orchestrator.workspace.index import CONFIGURE

_FORMAT = "2"  # of its value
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

    async def run(self) -> None:
        root, recorder = self._root, self._recorder
        flags = (f"-D{name}={value}" for name, value in self._defines.items())
        settings = {
            "the command or the backend differs": f"{self._request.command} {self._request.backend}",
            "Orch has been upgraded": _FORMAT,
            "the wheel is packed in another way": str(programs.packs_wheels(self._request)),
            "an audit has found a wrong result": str(self._engine.caches.actions.evictions),
            "CMake or ninja is another one": f"{root.environment.cmake} {root.environment.ninja}",
        }
        command = Command((self._folder, *flags), Variables.of(root.environment), settings=settings)
        if self._request.backend and (known := self._engine.caches.actions.get(self._requirements_key())):
            await private_python.add(self._pythons, json.loads(known.printed))
        last = LastRun(self._engine, "package", self._label, command, UploadView(root))
        if not (causes := await last.causes()):
            tally.count(recorder, last.value["tally"], "current")
            return self._tell(last.value["folders"])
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
        self._workspace.save()
        return self._tell(last.value["folders"])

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
        configures = ConfigureCalls(self._engine)
        options = RunOptions(
            answer_program=ProgramCalls(self._engine, children, configures.answer).answer,
            answer=partial(graphs.run_nested, self._engine, children),
            absorb=fresh_tree.absorb,
        )
        try:
            await self._execute(task, options, children)
            complete = True
        except preview.Stop:
            return {}
        except OrchError as error:
            raise (children.failure if task.failed_command else None) or error from None
        finally:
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
            "architectures": sorted(children.architectures | children.nested_architectures),
        }

    async def _execute(self, task: SingleAttempt, options: RunOptions, children: Children) -> None:
        root, request = self._root, self._request
        variables = programs.for_own_command(root, self._defines, jobs_for(self._engine.fleet))
        action = Action(argv=(), folder=self._folder, variables=variables)

        async def run(*argv: str) -> None:
            result = await task.run(replace(action, argv=argv), options, children)
            task.check(result, request.command or shlex.join(argv), f"the project's {self._label} failed")

        if request.command:
            return await run("/bin/sh", "-c", root.for_commands(request.command))
        python = f"{root.path}/python/bin/python"
        await run(python, "-I", "-c", ASK_REQUIREMENTS, f"{task.scratch_seen_at}/requires.json")
        added = await private_python.add(
            self._pythons, json.loads((task.scratch / "requires.json").read_bytes())
        )
        actions, key = self._engine.caches.actions, self._requirements_key()
        actions.put(key, key, actions.put_read_set(NOTHING), ActionResult({}, json.dumps(added), 0))
        return await run(python, "-I", *BUILD_WHEEL, f"{root.build_folder}/dist", *self._meson_settings())

    def _requirements_key(self) -> str:
        """No result holds in another checkout until that has the packages that the backend asked for."""
        root, names = self._root, ("pyproject.toml", "setup.py", "setup.cfg")
        files = (root.workspace.uploaded.get(f"{root.project}/{name}") for name in names)
        return digest_text(
            "requirements", Variables.of(root.environment).digest, *self._request.requires, *map(repr, files)
        )

    def _meson_settings(self) -> list[str]:
        own = (f"-D{name}={value}" for name, value in self._defines.items() if not name.startswith("CMAKE_"))
        return [f"--config-setting=setup-args={flag}" for flag in own if self._request.backend == "mesonpy"]

    def _tell(self, folders: Sequence[str]) -> None:
        root, recorder = self._root, self._recorder
        caches = [cache_entries(root, folder) for folder in folders]
        name = next((cache["CMAKE_PROJECT_NAME"] for cache in caches if "CMAKE_PROJECT_NAME" in cache), "")
        recorder.project = recorder.project._replace(name=name)
        if not folders and "compile" not in recorder.stages.values():
            recorder.note(
                f"The project's {self._label} made no compile that Orch could distribute or cache."
                + " To build the CMake project itself, pass --target all." * self._has_cmake_project(),
                warning=True,
            )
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
