"""The client API's messages about the caches, as plain values. protos/ documents each field."""

from dataclasses import dataclass

from orchestrator.wire.messages import CacheUse


@dataclass(frozen=True)
class Cause:
    text: str
    seconds: float
    steps: dict[str, int]
    all_of: str
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Account:
    step: str
    stage: str
    outcome: str
    seconds: float
    causes: tuple[str, ...]
    roots: tuple[str, ...]


@dataclass(frozen=True)
class Explanation:
    causes: tuple[Cause, ...]
    steps: tuple[Account, ...] = ()


@dataclass(frozen=True)
class Holding:
    count: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Stored:
    kinds: dict[str, Holding]
    cap: int
    keep_seconds: float
    sccache_cap: int
    sccache_store: str
    use: CacheUse
    sccache: Holding | None = None


@dataclass(frozen=True)
class PruneRequest:
    cap: int | None = None
    keep_seconds: float | None = None
    actions: bool = False
    sccache: bool = False


@dataclass(frozen=True)
class Pruned:
    removed: dict[str, Holding]
    kept: int
    warning: str = ""


@dataclass(frozen=True)
class Header:
    path: str
    seconds: float
    compiles: int


@dataclass(frozen=True)
class ExportRequest:
    age: float
    size: int


@dataclass(frozen=True)
class Exported:
    blob: str
    bytes: int
    results: int
    private: int
    too_large: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Imported:
    results: int
    new: int
