"""Runs a compiler under an sccache server of its own, inside the job's sandbox."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.wire.jobs import Job
from workers.cache_front import CacheFront, Session
from workers.probes import Probes

STORE_IN_SANDBOX = "/run/cache.sock"

# sccache hashes the preprocessor's output without its line markers.
_WITH_LINES = """
lines=$(eval "$ORCH_PREPROCESS" 2>/dev/null | command -p sha256sum) || exit
export SCCACHE_C_CUSTOM_CACHE_BUSTER="$SCCACHE_C_CUSTOM_CACHE_BUSTER $lines"
exec "$0" "$@"
"""


@dataclass(frozen=True)
class Sccache:
    program: Path
    front: CacheFront
    probes: Probes

    def command(self, argv: Sequence[str], with_lines: bool) -> list[str]:
        """It starts the server, which runs the compiler, and so ends with the job's process tree."""
        return [*("/bin/sh", "-c", _WITH_LINES) * with_lines, str(self.program), *argv]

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
