"""Tries the installed sccache once with each compiler, and remembers whether the pair works."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.store.digests import digest_file, digest_text
from orchestrator.wire.jobs import Job

# Runs a command, under sccache or bare, and says whether it succeeded.
Runner = Callable[[Sequence[str], bool], bool]

_BROKEN_SECONDS = 86_400  # Then it is tried again, in case the machine was at fault.
_SUFFIXES = {"c": "c", "c++": "cc", "cu": "cu"}
_SOURCE = """
#ifdef __CUDACC__
__global__
#endif
void probe(int *out) { *out = %d; }
"""


class Probes:
    def __init__(self, folder: Path, sccache: Path) -> None:
        self._folder = folder / "v1"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._sccache = digest_file(sccache)
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def works(self, job: Job, scratch: Path, seen_at: str, run: Runner) -> bool:
        """Commands see `scratch` at `seen_at`."""
        key = digest_text(self._sccache, *job.probe, *sorted(filter(None, job.tools.values())))
        works, broken = self._folder / f"{key}.works", self._folder / f"{key}.broken"
        with self._locks[key]:
            if broken.exists() and time.time() - broken.stat().st_mtime > _BROKEN_SECONDS:
                broken.unlink()
            if not works.exists() and not broken.exists():
                verdict = _try(job.probe, scratch, seen_at, run)
                if verdict is False:  # One kill or stall must not cost a worker its cache.
                    verdict = _try(job.probe, scratch, seen_at, run)
                if verdict is not None:
                    (works if verdict else broken).touch()
        return not broken.exists()


def _try(compiler: Sequence[str], scratch: Path, seen_at: str, run: Runner) -> bool | None:
    """Two sources that differ must give objects that differ. None if even the bare compiler fails."""
    source, made = f"probe.{_SUFFIXES.get(compiler[-1], 'c')}", scratch / "probe.o"
    argv = [*compiler, "-c", f"{seen_at}/{source}", "-o", f"{seen_at}/{made.name}"]
    objects = set()
    for value in (1, 2):
        (scratch / source).write_text(_SOURCE % value, "ascii")
        made.unlink(missing_ok=True)
        if not run(argv, True) or not made.exists():
            return False if run(argv, False) else None
        objects.add(digest_file(made))
    return len(objects) == 2
