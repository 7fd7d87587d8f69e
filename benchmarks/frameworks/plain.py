"""A framework's own build, with no Orch and with the replaying compilers. It is the peer of the replays.

It runs at the paths that Orch's commands see, so the recorded depfiles fit it.
"""

import atexit
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchmarks.frameworks import compilers, record
from benchmarks.frameworks.checkout import HERE, Framework
from benchmarks.peers import for_distcc
from benchmarks.sheet import seconds
from orchestrator.config.load import load
from orchestrator.sandbox.sandbox import ROOT
from tests.support import servers
from tests.support.driver import SLOTS, run
from tests.support.recording import Recorded

_TOP = Path(ROOT)
# PyTorch's setup.py passes on only some of the options. This also notes when each configure starts and ends.
_CMAKE = """#!/bin/sh
case $1 in -E|-P|--build|--install|--version) exec {cmake} "$@";; esac
date +%s.%N >> {top}/configures
{cmake} "$@" {flags} && date +%s.%N >> {top}/configures
"""


@dataclass(frozen=True)
class PlainTimes:
    configure: float
    outside_ninja: float
    after_an_edit: float  # to the wheel
    develop: Callable[[], float]  # It edits a source, and times the rebuild with no wheel.
    steps: Sequence[Recorded]  # A compile has its recorded time, and any other step what it took under ninja.


class _Plain:
    def __init__(self, checkout: Path, variables: Mapping[str, str]) -> None:
        config = load(checkout, compilers.REPLAY, environ={})
        run(["git", "clone", "--quiet", checkout, _TOP / "src"], checkout)
        run([sys.executable, "-m", "venv", _TOP / "python"], _TOP)
        run([_TOP / "python/bin/pip", "install", "--quiet", "wheel", *config.requires, "setuptools<80"], _TOP)
        flags = shlex.join(f"-D{name}={value}" for name, value in config.cmake.items())
        (cmake := _TOP / "python/bin/cmake").write_text(
            _CMAKE.format(cmake=shutil.which("cmake"), top=_TOP, flags=flags)
        )
        cmake.chmod(0o755)
        self._variables = {
            **os.environ,
            **(config.cmake if config.backend else {}),
            **config.env,
            "PATH": f"{_TOP}/python/bin:{os.environ['PATH']}",
            "USE_CCACHE": "0",
            **variables,
        }
        self._command = "cd src && python setup.py bdist_wheel"
        self._developing = "cd src && python setup.py develop --no-deps"
        if not config.backend:
            assert config.package
            configure = f"[ -d build ] || cmake -G Ninja -S src/{config.source} -B build"
            self._command = f"{configure}; cd build && ninja -j$MAX_JOBS && {config.package.command}"
            self._developing = "cd build && ninja -j$MAX_JOBS"

    def build(self) -> float:
        return seconds(partial(run, ["sh", "-ec", self._command], _TOP, "", self._variables))

    def develop(self) -> float:
        return seconds(partial(run, ["sh", "-ec", self._developing], _TOP, "", self._variables))


@cache
def plain_times(framework: Framework) -> PlainTimes:
    """Its compilers answer at once."""
    checkout = compilers.check_out(framework)
    compilers.set_pace(framework, 0)
    aside = _TOP.with_suffix(f".{framework.name}")  # while Orch has its turn
    for folder in (_TOP, aside):
        shutil.rmtree(folder, ignore_errors=True)
    _TOP.mkdir()

    def develop() -> float:
        aside.rename(_TOP)
        try:
            compilers.edit(framework, _TOP / "src")
            return plain.develop()
        finally:
            _TOP.rename(aside)

    try:
        plain = _Plain(checkout, {"MAX_JOBS": str(SLOTS)})
        whole = plain.build()
        started, ended, *_ = map(float, (_TOP / "configures").read_text().split())
        log = Path(record.BUILD_FOLDERS[framework.name], ".ninja_log").read_text().splitlines()[1:]
        spans = {row[3]: (int(row[0]) / 1000, int(row[1]) / 1000) for row in map(str.split, log)}
        steps = _steps(framework, {output: end - start for output, (start, end) in spans.items()})
        compilers.edit(framework, _TOP / "src")
        after_an_edit = plain.build()
        outside_ninja = whole - max(end for _, end in spans.values())
        return PlainTimes(ended - started, outside_ninja, after_an_edit, develop, steps)
    finally:
        _TOP.rename(aside)
        atexit.register(shutil.rmtree, aside)


def with_distcc(framework: Framework, checkout: Path, count: int, slots: int) -> float:
    """The seconds of a cold build on so many servers, which share `slots`."""
    _TOP.mkdir()
    try:
        with servers.distcc(count, slots // count, list((framework.store / "bin").iterdir())) as hosts:
            variables = {
                **{
                    f"CMAKE_{name}_COMPILER_LAUNCHER": str(HERE / "through-distcc.sh")
                    for name in ("C", "CXX")
                },
                **for_distcc(hosts, _TOP),
                "MAX_JOBS": str(slots),
            }
            return _Plain(checkout, variables).build()
    finally:
        shutil.rmtree(_TOP)


def _steps(framework: Framework, took: dict[str, float]) -> list[Recorded]:
    manifest = record.manifest_in(_TOP, framework.name)
    compiles = {each.output: each.seconds for each in record.load(framework.name) if each.is_compile}
    return [
        Recorded(
            "compile" if output in compiles else "other",
            compiles.get(output, took[output]) if output in took else 0,
            0,
            0,
            "",
            list(manifest.needs[step.index]),
        )
        for step in manifest.steps
        for output in step.outputs[:1]
    ]
