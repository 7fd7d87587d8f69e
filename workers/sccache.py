"""Runs a compiler under an sccache server that lives in the job's sandbox."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.store.digests import digest_text
from orchestrator.store.folders import remove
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
# It stands before GCC, and keeps all that the preprocessor prints. sccache calls that with `-x LANGUAGE -E`.
_KEEPS_OUTPUT = """#!/bin/sh
[ "$3" = -E ] || exec "$ORCH_COMPILER" "$@"
"$ORCH_COMPILER" "$@" > "$ORCH_TEXT" 2> "$ORCH_SAID" || exit
command -p cat "$ORCH_TEXT"
"""
_SAID, _TEXT = "preprocessor-said", "preprocessed"


@dataclass(frozen=True)
class Sccache:
    program: Path
    front: CacheFront
    probes: Probes

    def command(self, argv: Sequence[str], job: Job, sandbox: JobSandbox, is_trial: bool) -> list[str]:
        """The first one in a sandbox starts the server, which runs the compiler."""
        if is_trial:
            return [str(self.program), *argv]
        if job.hashes_lines:
            return ["/bin/sh", "-c", _WITH_LINES, str(self.program), *argv]
        return [str(self.program), _keeping_output(argv[0], sandbox), *argv[1:]]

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
        else:
            compiler = os.path.join(job.folder, job.argv[0]) if "/" in job.argv[0] else job.argv[0]
            variables |= {
                "ORCH_COMPILER": compiler,
                "ORCH_SAID": f"{sandbox.seen_scratch}/{_SAID}",
                "ORCH_TEXT": f"{sandbox.seen_scratch}/{_TEXT}",
            }
        return variables


def preprocessed_in_silence(sandbox: JobSandbox) -> bool:
    """Whether sccache's last run of the preprocessor is known to have said nothing."""
    file = sandbox.scratch / _SAID
    return file.exists() and not file.stat().st_size


def preprocessed_text(sandbox: JobSandbox) -> bytes:
    """Of sccache's last run of GCC's preprocessor. Empty if there was none."""
    file = sandbox.scratch / _TEXT
    return file.read_bytes() if file.exists() else b""


def _keeping_output(compiler: str, sandbox: JobSandbox) -> str:
    """sccache takes the language from a compiler's name, and remembers it by its path and time."""
    name = f"{digest_text(compiler)[:16]}/{os.path.basename(compiler)}"
    for kept in (_SAID, _TEXT):
        remove(sandbox.scratch / kept)
    (file := sandbox.scratch / name).parent.mkdir(exist_ok=True)
    file.write_text(_KEEPS_OUTPUT, "ascii")
    file.chmod(0o755)
    os.utime(file, (1, 1))
    return f"{sandbox.seen_scratch}/{name}" if os.access(file, os.X_OK) else compiler
