"""A workspace as a build's commands see it, and how one is started there."""

import os
import re
import sys
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.sandbox.bubblewrap import ROOT, Sandbox, prefixes
from orchestrator.sandbox.files import Files
from orchestrator.sandbox.process import Launch
from orchestrator.sandbox.symptoms import COLOUR
from orchestrator.wire.messages import BuildRequest, Environment
from orchestrator.workspace.workspace import Workspace

GIT_STORES = f"{ROOT}/git"
_SCRATCH = "/run/orch"
_OWN_PYTHON = os.path.realpath(sys.base_prefix)  # It runs the stand-in for ninja.
_SANDBOX_PATHS = re.compile(
    rf"{ROOT}(?:(?<![\w./~-]{ROOT})|(?<=-[ILB]{ROOT})|(?<=-isystem{ROOT}))/(src|build|python|toolchain)(?![\w-]|\.\w)"
)


@dataclass
class ExecutionRoot:
    request: BuildRequest
    workspace: Workspace
    sandbox: Sandbox
    git_stores: Path
    root: str = field(init=False)
    environment: Environment = field(init=False)
    files: Files = field(init=False)

    def __post_init__(self) -> None:
        self.root = self.sandbox.root_of(self.workspace.root)
        asked = self.request.environment
        variables = {name: self.for_commands(value) for name, value in asked.variables.items()}
        self.environment = replace(asked, variables=variables)
        self.files = Files(
            self.root, self.workspace.root, self.workspace.index.entries, prefixes(asked), self.sandbox.hidden
        )

    @property
    def project(self) -> str:
        """Its folder in the workspace."""
        return f"src/{self.request.project}".rstrip("/")

    @property
    def build_folder(self) -> str:
        return f"{self.root}/build"

    @property
    def ninja(self) -> str:
        """The stand-in."""
        return f"{self.root}/bin/ninja"

    @property
    def git_stores_seen_at(self) -> str:
        return GIT_STORES if self.sandbox.bwrap else str(self.git_stores)

    def for_commands(self, text: str) -> str:
        """A request speaks of the sandbox's paths. Without a sandbox, commands need the real ones."""
        return text if self.sandbox.bwrap else self._real_paths(text, f"{self.root}/src")

    def for_user(self, text: str) -> str:
        """Sources get their names in the checkout, and generated files their real ones."""
        if self.sandbox.bwrap:
            return "".join(self._real_paths(part, self.request.checkout) for part in COLOUR.split(text))
        return text.replace(f"{self.root}/src", self.request.checkout)

    def look_again(self, written: Container[str] | None = None) -> None:
        """After a command that wrote in these top folders or, with no overlay to show where, in any."""
        unindexed = ["home", *["python"] * bool(self.request.python)]
        self.files.forget_if_seen(name for name in unindexed if written is None or name in written)

    def scratch_of(self, layer: Path) -> str:
        """Where a command sees its attempt's scratch folder."""
        return _SCRATCH if self.sandbox.bwrap else str(layer / "scratch")

    def launch(
        self,
        argv: Sequence[str],
        layer: Path,
        variables: Mapping[str, str] | None = None,
        direct: bool = False,
        folder: str = "",
        mounted: Mapping[str, Path] | None = None,
    ) -> Launch:
        """The command writes to `layer` or, if `direct` or without a sandbox, to the workspace itself."""
        stores = {repository.store for repository in self.request.source.repositories}
        shared = {
            f"{GIT_STORES}/{store}": path for store in stores if (path := self.git_stores / store).exists()
        }
        shared |= {_SCRATCH: layer / "scratch", **(mounted or {})}
        variables = {**self.environment.variables, **(variables or {})}
        variables["PATH"] = f"{self.root}/bin:{variables.get('PATH', os.defpath)}"
        if not self.sandbox.bwrap:
            variables["ORCH_SCRATCH"] = self.scratch_of(layer)
        mounts = (*self.environment.mounts, _OWN_PYTHON)
        environment = replace(self.environment, variables=variables, mounts=mounts)
        return self.sandbox.launch(
            argv,
            environment,
            self.workspace.root,
            folder or self.build_folder,
            overlay=None if direct else layer,
            shared=shared,
            temporary=layer,
        )

    def _real_paths(self, text: str, source: str) -> str:
        root, real = str(self.workspace.root), {f"{ROOT}/src": source, **prefixes(self.request.environment)}
        return _SANDBOX_PATHS.sub(lambda match: str(real.get(match[0], f"{root}/{match[1]}")), text)
