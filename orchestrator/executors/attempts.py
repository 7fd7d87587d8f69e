"""What an attempt leaves behind, wherever it ran."""

from collections.abc import Collection
from dataclasses import dataclass, field

from orchestrator.schedule.protocol import Starved
from orchestrator.store.tree import Entry


@dataclass(frozen=True)
class Result:
    """With no `reason`, the attempt succeeded and its files are in the workspace."""

    output: str = ""
    reason: str = ""
    reads: Collection[str] | None = None  # None: the step should have listed them, and did not
    written: list[str] = field(default_factory=list)
    deleted: dict[str, str] = field(default_factory=dict)  # each path's former writer
    under: dict[str, tuple[Entry, str]] = field(
        default_factory=dict
    )  # what it overwrote or deleted, and whose
    opened: frozenset[str] = frozenset()  # in the workspace, by a generator
    stateful: bool = False
    clones: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()  # of the builds that it nested
    linked: tuple[str, ...] = ()  # as in its record
    is_watched: bool = False  # so `opened` is complete
    compiled: bool = False  # It wrote objects that it does not declare.
    spared: float = 0.0  # the seconds of its link, if the action cache had that
    changed_meanwhile: frozenset[str] = frozenset()  # what other steps changed while it ran
    cache_hit: bool = False  # in sccache
    bare: bool = False  # not made under sccache
    final: bool = False  # the failure is a linker's or a nested build's, which a retry cannot mend
    seconds: float = 0.0  # in its slot: not while it was staged, or waited for a nested build
    peak: int = 0  # of memory
    left: dict[str, Entry] = field(
        default_factory=dict
    )  # by a failure, which keeps them out of the workspace


@dataclass(frozen=True)
class Dropped:
    """The attempt says nothing about the step, and left nothing behind."""

    reason: str
    fault: bool = False  # of the cluster; otherwise the workspace moved under it
    needs_direct: bool = False  # it cannot work on an overlay
    differs: bool = False  # the worker's toolchain is not the coordinator's
    starved: Starved | None = None


def for_want_of_memory(peak: int, killed: bool) -> Dropped:
    reason = "it was killed for memory" if killed else "its worker ran short of memory"
    return Dropped(reason, starved=Starved(peak, killed))
