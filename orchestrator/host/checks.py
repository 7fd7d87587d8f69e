"""Checks of this machine, each with the way to mend it."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.errors import ClusterError, OrchError
from orchestrator.host import programs
from orchestrator.sandbox import landlock
from orchestrator.sandbox.bubblewrap import Bubblewrap
from orchestrator.sandbox.sandbox import NoSandbox
from orchestrator.wire.messages import Check

_COMPILERS = {"CC": ("cc", "c"), "CXX": ("c++", "cc"), "CUDACXX": ("nvcc", "cu")}


def attempt(name: str, probe: Callable[[], object]) -> Check:
    try:
        return Check(name, "ok", str(probe()))
    except OrchError as error:
        return Check(name, "failed", error.cause, error.remedy)


def of_programs() -> list[Check]:
    """Installs what is missing, as a submit would."""
    names = ("cmake", "ninja", "git", "redis-server", "sccache", "bwrap", "strace")
    return [attempt(name, partial(_program, name)) for name in names]


def of_sandbox(scratch: Path) -> Check:
    def probe() -> str:
        sandbox = Bubblewrap(program=str(_program("bwrap")))
        if problem := sandbox.problem(scratch):
            raise ClusterError(*problem)
        slow = ", but each step waits for the disk: util-linux's `unshare` and `mount` are missing or blocked"
        return "namespaces and overlays work" + ("" if sandbox.tuned(scratch).volatile else slow)

    found = attempt("sandbox", probe)
    return replace(found, state="warning") if found.state == "failed" else found


def of_landlock() -> Check:
    """For a machine with no sandbox."""
    if landlock.is_available():
        return Check("Landlock", "ok", "keeps builds from a coordinator's or worker's tokens")
    detail = "is missing, so `orch coordinator` and `orch worker` start only with --unconfined"
    return Check("Landlock", "warning", detail, "Use Linux 5.19 or later, with Landlock turned on.")


def of_tracer(scratch: Path) -> Check:
    def probe() -> str:
        if not NoSandbox().with_tracer(str(_program("strace")), scratch).tracer.program:
            raise ClusterError(
                "strace does not work here, so every step but a compile runs in every build",
                "Allow ptrace (sysctl kernel.yama.ptrace_scope=1), and do not start Orch under a debugger.",
            )
        return "strace can follow a command"

    return attempt("tracer", probe)


def of_compilers(whose: str = "") -> list[Check]:
    checks = []
    for variable, (default, suffix) in _COMPILERS.items():
        argv = shlex.split(os.environ.get(variable, "")) or [default]
        if argv == ["nvcc"] and not shutil.which("nvcc"):
            remedy = "For CUDA, put a toolkit's bin folder on PATH, or pin `toolchain` in orch.toml."
            checks.append(Check(f"{whose}nvcc", "warning", "not on PATH", remedy))
        else:
            checks.append(attempt(whose + default, partial(_compile, argv, suffix, variable)))
    return checks


def _program(name: str) -> Path:
    return programs.find({name: ""}, os.environ.get("PATH", ""))[name]


def _compile(argv: list[str], suffix: str, variable: str) -> str:
    remedy = f"Install a compiler, correct {variable}, or pin `toolchain` in orch.toml."
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"probe.{suffix}").write_text("#include <stdio.h>\nint probe;\n", "utf-8")
        try:
            command = [*argv, "-c", f"probe.{suffix}"]
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ClusterError(
                f"cannot run {argv[0]}: {getattr(error, 'strerror', 'it hangs')}", remedy
            ) from None
    if done.returncode:
        raise ClusterError(f"{argv[0]} cannot compile: {done.stderr.strip()[:300]}", remedy)
    return f"{shutil.which(argv[0])} compiles"
