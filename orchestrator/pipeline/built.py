"""How a project was built: by Orch's own run of CMake, or by its own command."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.engine.engine import Engine
from orchestrator.pipeline import collect
from orchestrator.pipeline.own_command import OwnCommand
from orchestrator.rules.manifest import Manifest
from orchestrator.store.tree import Entries


@dataclass(frozen=True)
class Built:
    manifest: Manifest | None
    command: OwnCommand | None

    @property
    def folders(self) -> Sequence[str]:
        """Those that ninja's steps ran in."""
        return self.command.folders if self.command else [self.manifest.folder] if self.manifest else []

    async def collect(self, engine: Engine) -> Entries:
        return await (
            collect.of_cmake(engine, self.manifest) if self.manifest else collect.of_command(engine)
        )
