"""libsodium, by autotools, and PyEphem, by plain setuptools, against their own builds on two cores.

Each result must pass the project's own tests, and a second checkout must compile nothing.
"""

import argparse
import operator
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.sheet import Sheet, fill, seconds
from benchmarks.workloads import Sdist
from tests.support.driver import PROGRAM, Driver, Result, run

_MAKE = "./configure --disable-maintainer-mode --disable-static && make"
_CONFIG = '[config.cpu-linux]\ncommand = "%s"\nartifacts = ["src/src/libsodium/.libs/*.so*"]\n'
_ROUNDS, _TARGET = 3, 1.15


def _compare(sheet: Sheet, source: Path, folder: Path, own: str, check: Callable[[Path], str]) -> None:
    """`check` tries what Orch has built in a checkout."""
    path = os.pathsep.join([str(PROGRAM.parent), os.environ["PATH"]])

    def checkout(name: str) -> Path:
        shutil.rmtree(folder / name, ignore_errors=True)
        return shutil.copytree(source, folder / name, symlinks=True)

    def cold() -> float:
        results.append(orch.submit(checkout("first"), "--clean", "--no-cache"))
        return float(results[-1].json["seconds"])

    results: list[Result] = []
    with Driver(folder / "home", {"PATH": path, "ORCH_SLOTS": "2"}) as orch:
        orch.run("workers")
        contenders = {
            "orch": lambda: seconds(cold),
            "its own build": lambda: seconds(
                partial(run, ["sh", "-c", own], checkout("own"), "", {**os.environ, "PATH": path})
            ),
        }
        times = sheet.in_turns(contenders, _ROUNDS)
        sheet.at_most("against its own", [*map(operator.truediv, *times.values())], _TARGET)
        summary, second = results[-1].json, orch.submit(checkout("second"))
        on_workers, itself = sum(summary["workers"].values()), sum(summary["unscheduled"].values())
        sheet.row("compiles", f"{on_workers} on workers, {itself} by itself", on_workers >= 50 and not itself)
        counts = second.steps("compile")
        text = f"{counts.ran} compiled, {counts.cached} cached, in {second.json['seconds']:.1f} s"
        sheet.row("a second checkout", text, not counts.ran)
        sheet.row("its tests", check(folder))


def _check_libsodium(folder: Path) -> str:
    """The tests of the project's own build, with Orch's library in place of its own."""
    run(["make", "-j2", "check", "TESTS="], folder / "own")
    for library in (folder / "first/dist/cpu-linux").rglob("*.so.*.*"):
        shutil.copy(library, folder / "own/src/libsodium/.libs")
    lines = run(["make", "-j2", "check"], folder / "own/test").splitlines()
    return ", ".join(" ".join(line.split()[1:]) for line in lines if line.startswith(("# TOTAL", "# PASS")))


def _check_ephem(folder: Path) -> str:
    wheel = next((folder / "first/dist/cpu-linux").glob("*.whl"))
    run([sys.executable, "-m", "pip", "install", "--no-index", "--target", folder / "site", wheel], folder)
    output = run(["sh", "-c", f"{sys.executable} -m unittest discover ephem 2>&1"], folder / "site")
    return " ".join(output.split("-" * 70)[-1].split())


def _libsodium(sheet: Sheet, scratch: Path) -> None:
    source = shutil.copytree(workloads.sdist(Sdist("PyNaCl", "1.5.0")) / "src/libsodium", scratch / "source")
    (source / "orch.toml").write_text(_CONFIG % _MAKE)
    _compare(sheet, source, scratch, f"{_MAKE} -j2", _check_libsodium)


def _ephem(sheet: Sheet, scratch: Path) -> None:
    own = "python -m build --wheel"
    _compare(sheet, workloads.sdist(Sdist("ephem", "4.2")), scratch, own, _check_ephem)


def measure(sheet: Sheet) -> None:
    parts = {"libsodium": _libsodium, "ephem": _ephem}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    for name in [only] if (only := parser.parse_args().only) else parts:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](sheet, Path(scratch))


if __name__ == "__main__":
    sys.exit(fill(measure))
