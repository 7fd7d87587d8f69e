"""A workspace as a build's commands see it, and how one is started there."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.action.model import Action
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.fixed_root import RESTING
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.sandbox import ROOT, SCRATCH, TOOLCHAIN, Mounts, Sandbox, prefixes
from orchestrator.sandbox.symptoms import COLOUR
from orchestrator.store.digests import digest_text
from orchestrator.wire.history import Repository
from orchestrator.wire.messages import BuildRequest
from orchestrator.workspace.workspace import Workspace

GIT_STORES = f"{ROOT}/git"
_OWN_PYTHON = os.path.realpath(sys.base_prefix)  # It runs the stand-in for ninja.


class ExecutionRoot:
    """A nested build has its own, with its caller's environment."""

    def __init__(
        self,
        request: BuildRequest,
        workspace: Workspace,
        sandbox: Sandbox,
        git_stores: Path,
        depth: int = 0,
        second_run_since: int = 0,
    ) -> None:
        """From the time `second_run_since`, if there is one, commands get a shifted clock and no network."""
        self.second_run_since = second_run_since
        self.request = request
        self.workspace = workspace
        self.sandbox = sandbox
        self.git_stores = git_stores
        self.depth = depth
        self.path = sandbox.root_of(workspace.root)
        asked = request.environment
        variables = {name: self.for_commands(value) for name, value in asked.variables.items()}
        self.environment = replace(asked, variables=variables)
        entries, mounted = workspace.index.entries, prefixes(asked)
        self.files = Files(
            self.path, Path(workspace.disk), entries, mounted, sandbox.hidden, workspace.digests
        )

    @property
    def project(self) -> str:
        """Its folder in the workspace."""
        return f"src/{self.request.project}".rstrip("/")

    @property
    def build_folder(self) -> str:
        return f"{self.path}/build"

    @property
    def ninja(self) -> str:
        """The stand-in."""
        return f"{self.path}/bin/ninja"

    @cached_property
    def toolchain(self) -> str:
        """Where commands see the pinned one."""
        return self.for_commands(TOOLCHAIN)

    @property
    def git_stores_seen_at(self) -> str:
        return self.sandbox.seen_at(GIT_STORES, self.git_stores)

    @cached_property
    def repositories(self) -> dict[str, Repository]:
        """The checkout's, by their places."""
        return {f"src/{each.path}".rstrip("/"): each for each in self.request.source.repositories}

    @cached_property
    def git_state(self) -> str:
        """What git's usual answers depend on."""
        described = (replace(each, store="", pack="") for each in self.request.source.repositories)
        return digest_text(*map(repr, described))

    @cached_property
    def visible(self) -> tuple[str, ...]:
        """The folders that commands see, each with a final slash."""
        return self.sandbox.visible(self.environment.mounts)

    def nested(self, request: BuildRequest, workspace: Workspace | None = None) -> "ExecutionRoot":
        return ExecutionRoot(
            request,
            workspace or self.workspace,
            self.sandbox,
            self.git_stores,
            self.depth + 1,
            self.second_run_since,
        )

    def for_commands(self, text: str) -> str:
        """A request speaks of the sandbox's paths. Without a sandbox, commands need the real ones."""
        top = self.workspace.root
        return _paths_below(ROOT).sub(
            lambda found: self.sandbox.seen_at(found[0], self._real(found, top)), text
        )

    def for_user(self, text: str) -> str:
        """Sources get their names in the checkout, and generated files their real ones."""

        def path(found: re.Match[str]) -> str:
            resting = self.workspace.folder / RESTING
            return self.request.checkout if found[1] == "src" else str(self._real(found, resting))

        return "".join(_paths_below(self.path).sub(path, part) for part in COLOUR.split(text))

    def label(self, path: str) -> str:
        """A source as the user names it, and a generated file from the workspace's root."""
        place = self.files.relative(os.path.normpath(path))
        return "." if place == "src" else place.removeprefix("src/") or path

    def place_of(self, path: str) -> str:
        """Where in the workspace a write to `path` lands. A symlink in the last name is not followed."""
        folder, _, name = os.path.normpath(path).rpartition("/")
        inside = self.files.locate(folder)
        return f"{inside}/{name}" if inside.partition("/")[0] in ("src", "build") else ""

    def launch(self, argv: Sequence[str], layer: Path, variables: Mapping[str, str] | None = None) -> Launch:
        """For a command that is no step, such as a compiler's probe. It runs in the build folder."""
        action = Action(argv=tuple(argv), folder=self.build_folder, variables=variables or {})
        return self.launch_action(action, layer)

    def launch_action(
        self, action: Action, layer: Path, in_place: bool = False, temporary: Path | None = None
    ) -> Launch:
        """The command writes to `layer` or, `in_place` or without a sandbox, to the workspace itself."""
        environment = action.environment or self.environment
        variables, mounts = {**environment.variables, **action.variables}, environment.mounts
        shared = {SCRATCH: layer / "scratch", **action.mounted}
        if not action.tree:
            variables["PATH"] = f"{self.path}/bin:{variables.get('PATH', os.defpath)}"
            mounts += (_OWN_PYTHON,)
            for store in {repository.store for repository in self.request.source.repositories}:
                if (self.git_stores / store).exists():
                    shared[f"{GIT_STORES}/{store}"] = self.git_stores / store
        return self.sandbox.launch(
            action.argv,
            replace(environment, variables=variables, mounts=(*mounts, *self.sandbox.tracer.mounts)),
            action.tree or self.workspace.root,
            action.folder,
            Mounts(
                None if in_place else layer,
                shared,
                temporary=temporary or layer,
                system_only=action.system_only,
                offline=bool(self.second_run_since),
            ),
        )

    def _real(self, found: re.Match[str], top: Path) -> Path:
        return prefixes(self.request.environment).get(f"{ROOT}/{found[1]}", top / found[1])


def _paths_below(root: str) -> re.Pattern[str]:
    top = re.escape(root)
    starts = rf"(?:(?<![\w./~-]{top})|(?<=-[ILB]{top})|(?<=-isystem{top}))"
    return re.compile(rf"{top}{starts}/(src|build|python|toolchain)(?![\w-]|\.\w)")
