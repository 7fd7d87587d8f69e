"""Environments from conda-forge, each installed once and whole. Slow to import."""

import asyncio
import hashlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import rattler
from filelock import FileLock, Timeout
from rattler.exceptions import InvalidMatchSpecError, SolverError
from rattler.install import InstallerReporter
from rattler.networking import Client, RetryMiddleware
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from orchestrator.errors import ClusterError

CHANNEL = "conda-forge"
_INDEX_SECONDS = 120
_DOWNLOAD_SECONDS = 3600


@dataclass(frozen=True)
class Environment:
    name: str
    specs: tuple[str, ...]
    preferred: tuple[str, ...] = ()  # further specs, dropped if the channel cannot meet them
    locked: tuple[str, ...] = ()  # every package of an earlier solution, to be installed again as it was
    seen_at: str = ""  # the path that its files should know it by, if it is to be mounted elsewhere

    def prefix(self, folder: Path) -> Path:
        key = hashlib.sha256((repr((self.specs, self.preferred)) + self.seen_at).encode()).hexdigest()
        return folder / f"{self.name}-{key[:8]}"


def provide(environments: Sequence[Environment], folder: Path, downloads: Path) -> dict[str, Path]:
    """The prefix in `folder` of each environment, by name. A prefix that exists is whole.

    Blocks, and runs an event loop of its own: call it from a thread that has none.
    """

    def missing() -> list[Environment]:
        return [each for each in environments if not each.prefix(folder).exists()]

    if missing():
        with _explained(missing()), _locked(folder):
            if still_missing := missing():
                asyncio.run(_install(still_missing, folder, downloads))
    return {each.name: each.prefix(folder) for each in environments}


def packages(prefix: Path) -> list[str]:
    """An exact spec for each package in a prefix."""
    return sorted("{} =={} {}".format(*path.stem.rsplit("-", 2)) for path in prefix.glob("conda-meta/*.json"))


def is_unsolvable(error: BaseException | None) -> bool:
    """Whether the specs were at fault, and not the network or the disk."""
    return bool(error) and (
        isinstance(error, SolverError | InvalidMatchSpecError) or is_unsolvable(error and error.__cause__)
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another installation in {folder}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _explained(environments: Sequence[Environment]) -> Iterator[None]:
    try:
        yield
    except ClusterError:
        raise
    except Exception as error:  # rattler's errors have no closer base class
        names = ", ".join(each.name for each in environments)
        specs = ", ".join(spec for each in environments for spec in each.specs)
        if isinstance(error, SolverError):
            otherwise = ""
        elif isinstance(error, OSError):
            otherwise = ", or point XDG_CACHE_HOME at a folder that you can write"
        else:
            otherwise = ", or check the network, HTTPS_PROXY, SSL_CERT_FILE and free disk space"
        raise ClusterError(
            f"cannot install {names} from {CHANNEL}: {str(error).strip()}",
            f"Install {specs} yourself on PATH{otherwise}.",
        ) from error


async def _install(environments: Sequence[Environment], folder: Path, downloads: Path) -> None:
    print(f"Installing {', '.join(each.name for each in environments)} from {CHANNEL}", file=sys.stderr)
    gateway = rattler.Gateway(downloads / "index", client=_client(_INDEX_SECONDS))
    solutions = [await _solve(each, gateway) for each in environments]
    # Only the lock's holder builds here, so whatever lies here is from an interrupted run.
    partial = folder / ".partial"
    with _Bar(sum(map(len, solutions))) as bar:  # type: ignore[abstract]  # the defaults do nothing
        for environment, records in zip(environments, solutions, strict=True):
            prefix = environment.prefix(folder)
            if partial.exists():
                shutil.rmtree(partial)
            with _explained([environment]):
                await rattler.install(
                    records,
                    partial,
                    alternative_target_prefix=environment.seen_at or prefix,
                    cache_dir=downloads / "packages",
                    client=_client(_DOWNLOAD_SECONDS),
                    reporter=bar,
                )
            partial.rename(prefix)
            bar.say(f"Installed {environment.name} in {prefix}")


async def _solve(environment: Environment, gateway: rattler.Gateway) -> list[rattler.RepoDataRecord]:
    async def solve(specs: Sequence[str]) -> list[rattler.RepoDataRecord]:
        host = rattler.VirtualPackage.detect()
        return await rattler.solve([CHANNEL], specs, gateway, virtual_packages=host)

    try:
        return await solve(environment.locked or environment.specs + environment.preferred)
    except SolverError:
        with _explained([environment]):
            return await solve(environment.locked or environment.specs)


def _client(seconds: int) -> Client:
    # It reads HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE by itself.
    return Client([RetryMiddleware(2)], timeout=seconds)


class _Bar(InstallerReporter):
    """Counts installed packages on a terminal. Elsewhere only what it is told to say appears."""

    def __init__(self, packages: int) -> None:
        terminal = sys.stderr.isatty()
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("packages"),
            TimeElapsedColumn(),
            console=Console(stderr=True, force_terminal=terminal),
            transient=True,
            redirect_stdout=False,
            disable=not terminal,
        )
        self._task = self._progress.add_task("", total=packages)

    def __enter__(self) -> "_Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def say(self, line: str) -> None:
        self._progress.console.out(line, highlight=False)

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._progress.advance(self._task)
