"""The control groups that limit this process."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_SPARE, _MOST_SPARE = 0.1, 1 << 30  # A compiler takes some 200 MB between two looks.
# What the kernel cannot drop, in either version's words.
_HELD = ("anon", "shmem", "slab_unreclaimable", "pagetables", "total_rss", "total_shmem")


def cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it, in either version. A container sees only the upper ones."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))


@dataclass(frozen=True)
class Container:
    """At its limit of memory, Kubernetes has the kernel kill every process in it, Orch's too."""

    limits: tuple[tuple[Path, int], ...] = ()  # in bytes, by group

    @classmethod
    def find(cls, root: Path = Path("/")) -> Self:
        limits = []
        for folder in cgroups(root, "memory"):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # No limit reads "max", or about 2**63.
                    if (limit := int((folder / name).read_text())) < 1 << 60:
                        limits.append((folder, limit))
        return cls(tuple(limits))

    def lacks_room_for(self, held: int) -> bool:
        """Whether it is nearly full, and a step holds more than is left. So the largest steps go first."""
        for folder, limit in self.limits:
            with suppress(OSError):
                rows = map(str.split, (folder / "memory.stat").read_text().splitlines())
                left = limit - sum(int(value) for name, value in rows if name in _HELD)
                if left < min(limit * _SPARE, _MOST_SPARE, held):
                    return True
        return False
