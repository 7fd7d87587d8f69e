"""ONNX Runtime, really compiled, by Orch and by its peers. A peer has its best case: always the same paths.

`cold` empties every cache and fills it again. The other parts need those caches, and fill any that is empty.
"""

import argparse
import os
import statistics
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.frameworks import tracing
from benchmarks.frameworks.checkout import CONFIG, Framework, commit
from benchmarks.peers import CACHES, PEERS, Peers
from benchmarks.sheet import Sheet, fill, seconds
from orchestrator.config.load import load
from orchestrator.errors import OrchError
from orchestrator.store.folders import remove
from orchestrator.wire.messages import Event
from tests.support import servers
from tests.support.driver import SLOTS, Driver, Result, run

_FRAMEWORK = Framework("onnxruntime")
_TOP = _FRAMEWORK.store / "peers"
_EDITED = 10
_FLAGS = ("--config", CONFIG, "--no-verify")


@contextmanager
def _peers(hosts: str = "") -> Iterator[Peers]:
    config = load(_FRAMEWORK.folder, CONFIG, environ={})
    assert config.package
    if not (_TOP / "python").exists():
        run([sys.executable, "-m", "venv", _TOP / "python"], _FRAMEWORK.folder)
        run([_TOP / "python/bin/pip", "install", "--quiet", *config.requires], _TOP)
    _clone(_TOP / "src")
    defines = {"CMAKE_BUILD_TYPE": "Release", **config.cmake}
    flags = [f"-D{name}={value}".replace("/orch/", f"{_TOP}/") for name, value in defines.items()]
    path = f"{_TOP}/python/bin:{os.environ['PATH']}"
    with Peers(
        _TOP / "src" / config.source, _TOP, flags, SLOTS, path, hosts, config.package.command
    ) as peers:
        yield peers


def _clone(folder: Path, source: Path = _FRAMEWORK.folder) -> Path:
    remove(folder)
    run(["git", "clone", "--quiet", source, folder], source)
    os.sync()
    return folder


def _in_a_new_checkout(orch: Driver, source: Path = _FRAMEWORK.folder) -> tuple[Result, float]:
    folder = _clone(_TOP.with_name(f"checkout-{time.time_ns()}"), source)
    try:
        started = time.monotonic()
        return orch.submit(folder, *_FLAGS), time.monotonic() - started
    finally:
        remove(folder)


def _without_compiling(orch: Driver) -> float:
    result, took = _in_a_new_checkout(orch)
    if result.json["workers"]:
        raise OrchError(f"a new checkout did not get every compile from the cache: {result.json['steps']}")
    return took


def _settle(orch: Driver) -> None:
    """An export waits for second runs, so that none runs beside a round."""
    orch.run("cache", "export", _TOP / "orch.cache")


def _busy_share(events: list[Event]) -> float:
    """Of the slots, from the first compile's start to the last one's."""
    starts = [each.time for each in events if each.started and each.started.stage == "compile"]
    first, last = min(starts), max(starts)
    spans = ((each.time - each.finished.seconds, each.time) for each in events if each.finished)
    return sum(max(0, min(end, last) - max(start, first)) for start, end in spans) / (last - first) / SLOTS


def cold(sheet: Sheet, rounds: int) -> None:
    orch = _FRAMEWORK.cluster
    orch.run("cache", "prune", "--all")
    with orch:
        daemon = orch.daemon()
        own = [daemon, *daemon.children()]

        def own_seconds() -> float:
            clients = psutil.Process().cpu_times()[2:4]
            return sum(sum(each.cpu_times()[:2]) for each in own) + sum(clients)

        before, all_before, started = own_seconds(), tracing.busy_seconds(), time.monotonic()
        with tracing.measured(daemon, (orch.home / "cluster/log").read_text) as tracer:
            result = orch.submit(_FRAMEWORK.folder, *_FLAGS, "--clean", "--no-cache")
        spent = own_seconds() - before + tracer.strace.total() / 1000
        sheet.row("orch", f"{time.monotonic() - started:.0f} s")
        tools = tracing.busy_seconds() - all_before - spent
        sheet.at_most("its CPU, against the tools'", [100 * spent / tools], 3, "%")
        sheet.at_least("slots busy", [100 * _busy_share(list(orch.events(result)))], 95, "%")
    for name in CACHES:
        remove(_TOP / name)
    with (
        servers.distcc(1, SLOTS, [Path("/usr/bin/cc"), Path("/usr/bin/c++")]) as hosts,
        _peers(hosts) as peers,
    ):
        for name in PEERS:
            sheet.row(name, f"{peers.cold(name):.0f} s")


def _against_the_best(times: dict[str, list[float]]) -> list[float]:
    best = min(CACHES, key=lambda name: statistics.median(times[name]))
    return [theirs / ours for theirs, ours in zip(times[best], times["orch"], strict=True)]


@contextmanager
def _with_full_caches() -> Iterator[tuple[Driver, Peers]]:
    with _FRAMEWORK.cluster as orch, _peers() as peers:
        _in_a_new_checkout(orch)
        _settle(orch)
        for name in CACHES:
            peers.build(name)
        yield orch, peers


def checkout(sheet: Sheet, rounds: int) -> None:
    with _with_full_caches() as (orch, peers):
        contenders: dict[str, Callable[[], float]] = {"orch": partial(_without_compiling, orch)}
        contenders |= {name: partial(lambda name: sum(peers.warm(name)), name) for name in CACHES}
        sheet.at_least("times as fast as the best", _against_the_best(sheet.in_turns(contenders, rounds)), 5)


def next_commit(sheet: Sheet, rounds: int) -> None:
    source = _TOP / "src"
    with _with_full_caches() as (orch, peers):
        edited = run(["git", "ls-files", "onnxruntime/core/framework/*.cc"], source).split()[:_EDITED]

        def after_a_commit() -> float:
            for number, name in enumerate(edited):
                with (source / name).open("a") as file:
                    file.write(f"int edit_{number}_{time.time_ns()};\n")
            commit(source)
            _, took = _in_a_new_checkout(orch, source)
            _settle(orch)
            return took

        contenders: dict[str, Callable[[], float]] = {"orch": after_a_commit}
        contenders |= {name: partial(peers.cold, name) for name in CACHES}
        sheet.at_least("times as fast as the best", _against_the_best(sheet.in_turns(contenders, rounds)), 1)


def restored(sheet: Sheet, rounds: int) -> None:
    """A runner that has nothing but one file. Each side also makes its Python environment."""
    file, archive, home = _TOP / "orch.cache", _TOP / "ccache.tar", _TOP.with_name("runner")
    with _FRAMEWORK.cluster as orch:
        _in_a_new_checkout(orch)
        sheet.row(
            "the export", f"{seconds(partial(_settle, orch)):.1f} s, {file.stat().st_size / 1e6:.0f} MB"
        )
    under = ["unshare", "--uts", "sh", "-c", 'echo runner > /proc/sys/kernel/hostname; exec "$@"', "sh"]

    def by_orch() -> float:
        remove(home)
        with Driver(home, under=under) as runner:
            return seconds(partial(runner.run, "cache", "import", file)) + _without_compiling(runner)

    def by_ccache() -> float:
        for name in ("ccache", "python"):
            remove(_TOP / name)
        started = time.monotonic()
        with tarfile.open(archive) as files:
            files.extractall(_TOP, filter="data")
        with _peers() as peers:
            peers.warm("ccache")
        return time.monotonic() - started - seconds(partial(_clone, _TOP / "src"))

    with _peers() as peers:
        peers.build("ccache")
    with tarfile.open(archive, "w") as files:  # Its entries are compressed already.
        files.add(_TOP / "ccache", "ccache")
    sheet.row("ccache's folder", f"{archive.stat().st_size / 1e6:.0f} MB")
    sheet.in_turns({"orch": by_orch, "ccache": by_ccache}, rounds)
    remove(home)


PARTS = {"cold": cold, "checkout": checkout, "commit": next_commit, "restored": restored}


def measure(sheet: Sheet) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    _FRAMEWORK.configure()
    _TOP.mkdir(parents=True, exist_ok=True)
    for part in asked.only or PARTS:
        PARTS[part](sheet, asked.rounds)


if __name__ == "__main__":
    sys.exit(fill(measure))
