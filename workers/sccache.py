"""Runs a compiler under an sccache server that lives in the job's sandbox."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.wire.jobs import Job
from workers.cache_front import CacheFront
from workers.job_sandbox import JobSandbox
from workers.probes import Probes

# sccache hashes the preprocessor's output without its line markers and its warnings.
_WITH_LINES = """
lines=$(eval "$ORCH_PREPROCESS" 2>&1 | command -p sha256sum) || exit
export SCCACHE_C_CUSTOM_CACHE_BUSTER="$SCCACHE_C_CUSTOM_CACHE_BUSTER $lines"
exec "$0" "$@"
"""


@dataclass(frozen=True)
class Sccache:
    program: Path
    front: CacheFront
    probes: Probes

    def command(self, argv: Sequence[str], with_lines: bool) -> list[str]:
        """The first one in a sandbox starts the server, which runs the compiler."""
        shell = ["/bin/sh", "-c", _WITH_LINES] if with_lines else []
        return [*shell, str(self.program), *argv]

    def variables(self, job: Job, sandbox: JobSandbox) -> dict[str, str]:
        variables = {
            "SCCACHE_REDIS_ENDPOINT": f"unix://localhost{sandbox.store}",
            "SCCACHE_REDIS_KEY_PREFIX": sandbox.name,
            "SCCACHE_SERVER_UDS": sandbox.server,
            "SCCACHE_IDLE_TIMEOUT": "0",
            "SCCACHE_CONF": "/dev/null",
            "SCCACHE_C_CUSTOM_CACHE_BUSTER": job.cache_salt,
        }
        if job.hashes_lines:
            variables["ORCH_PREPROCESS"] = shlex.join(job.preprocess)
        return variables
