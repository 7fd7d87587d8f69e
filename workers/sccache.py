"""Runs a compiler under an sccache server of its own, inside the job's sandbox."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.wire.jobs import Job
from workers.cache_front import CacheFront, Session
from workers.probes import Probes

STORE_IN_SANDBOX = "/run/cache.sock"

# The server runs the compiler, so it lives and dies with the job's process tree. Its statistics then speak of
# this one compile. With no statistics, the compiler may never have run.
_SCRIPT = """
sccache=$0 statistics=$1; shift
"$sccache" --start-server >/dev/null 2>&1 || exit
"$sccache" "$@"; status=$?
"$sccache" --show-stats --stats-format=json >"$statistics" 2>/dev/null
exit $status
"""
# sccache hashes the preprocessor's output without its line markers.
_WITH_LINES = """
lines=$(eval "$ORCH_PREPROCESS" 2>/dev/null | command -p sha256sum) || exit
export SCCACHE_C_CUSTOM_CACHE_BUSTER="$SCCACHE_C_CUSTOM_CACHE_BUSTER $lines"
"""


@dataclass(frozen=True)
class Statistics:
    hits: int
    misses: int
    compile_errors: int


@dataclass(frozen=True)
class Sccache:
    program: Path
    front: CacheFront
    probes: Probes

    def command(self, argv: Sequence[str], with_lines: bool, statistics: str) -> list[str]:
        return ["/bin/sh", "-c", _WITH_LINES * with_lines + _SCRIPT, str(self.program), statistics, *argv]

    def variables(self, job: Job, session: Session, store: str, server: str) -> dict[str, str]:
        """`store` and `server` are sockets, as the command sees them."""
        variables = {
            "SCCACHE_REDIS_ENDPOINT": f"unix://localhost{store}",
            "SCCACHE_REDIS_KEY_PREFIX": session.name,
            "SCCACHE_SERVER_UDS": server,
            "SCCACHE_IDLE_TIMEOUT": "0",
            "SCCACHE_CONF": "/dev/null",
            "SCCACHE_C_CUSTOM_CACHE_BUSTER": job.cache_salt,
        }
        if job.has_lines:
            output = job.argv.index("-o")
            variables["ORCH_PREPROCESS"] = shlex.join([*job.argv[:output], *job.argv[output + 2 :], "-E"])
        return variables


def read_statistics(path: Path) -> Statistics | None:
    try:
        stats = json.loads(path.read_bytes())["stats"]
        hits, misses = (sum(stats[name]["counts"].values()) for name in ("cache_hits", "cache_misses"))
        return Statistics(hits, misses, stats["compile_fails"])
    except (OSError, ValueError, KeyError):
        return None
