"""What orch.toml says, before a config is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.config.layer import Layer

FILE_NAME = "orch.toml"


@dataclass(frozen=True)
class Table:
    layer: Layer
    extends: str | None
    extends_at: str  # FILE:LINE


@dataclass(frozen=True)
class Settings:
    source: str = ""
    source_at: str = FILE_NAME
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    starter: str = ""  # The project, if a starter config stands in for the file.
    tables: Mapping[str, Table] = field(default_factory=dict)
