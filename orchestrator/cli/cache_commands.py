"""The commands that look into the caches, and prune them."""

import os
import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import cache_reports, examples
from orchestrator.cli.flags import Coordinator, Json, Name
from orchestrator.cli.terminal import counted, show, show_json, tell
from orchestrator.client.api import Api
from orchestrator.client.cache_api import CacheApi
from orchestrator.client.cluster import connect, find_build
from orchestrator.config import caps
from orchestrator.errors import ClusterError, UsageError
from orchestrator.launch.embedded.home import Home
from orchestrator.wire.caches import ExportRequest, PruneRequest
from orchestrator.wire.messages import Build

app = typer.Typer()
_cache = typer.Typer(
    help="Show, prune, export or import what the cluster keeps.", epilog=examples.epilog("cache")
)
app.add_typer(_cache, name="cache")
_File = Annotated[Path, typer.Argument(metavar="FILE", show_default=False, readable=False)]


@app.command()
def explain(
    build: Name = None,
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="A source, header or output. It may stand alone.")
    ] = None,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Say why steps ran, by root cause, the most costly first."""
    if build and file is None and not os.path.isdir(build) and not re.fullmatch("[0-9a-f]{4,}", build):
        build, file = None, build
    api = connect(coordinator, Home(), tell)
    found = _build_of(api, build, file, Home().owner() if coordinator.strip() else "")
    name = _in_checkout(file, found) if file else ""
    explanation = CacheApi(api).explain(found.id, name)
    if name and not explanation.steps and not explanation.causes and not os.path.isfile(file or ""):
        raise UsageError(
            f"build {found.id} knows nothing of {name[:200]!r}: "
            "no step compiles it, makes it or ran because of it",
            "Give the end of the path of a source, an output or an edited header.",
        )
    if json:
        show_json({"id": found.id, "file": name or None, **asdict(explanation)})
    else:
        show(cache_reports.of_explanation(found, name, explanation))


@_cache.command()
def stats(coordinator: Coordinator = "", json: Json = False) -> None:
    """Show sizes, hit rates and the time saved."""
    stored = CacheApi(connect(coordinator, Home(), tell)).cache_stats()
    show_json(asdict(stored)) if json else show(cache_reports.of_stats(stored))


@_cache.command()
def prune(
    size: Annotated[
        str | None, typer.Option("--size", metavar="SIZE", help="Shrink to this, such as 10G.")
    ] = None,
    age: Annotated[
        str | None, typer.Option("--age", metavar="AGE", help="Drop what is unused for this, such as 7d.")
    ] = None,
    actions: Annotated[bool, typer.Option("--actions", help="Empty the action cache.")] = False,
    sccache: Annotated[bool, typer.Option("--sccache", help="Empty sccache's store.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Drop all that is not in use.")] = False,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Apply the caps now, or tighter ones. Running builds are safe."""
    cap = None if size is None else caps.size("--size", size, zero=True)
    keep = None if age is None else caps.age("--age", age)
    request = PruneRequest(0, 0, True, True) if everything else PruneRequest(cap, keep, actions, sccache)
    pruned = CacheApi(connect(coordinator, Home(), tell)).prune(request)
    show_json(asdict(pruned)) if json else show(cache_reports.of_pruned(pruned, request.cap))
    if pruned.warning:
        tell(f"{'error' if request.sccache else 'warning'}: sccache's store was not pruned: {pruned.warning}")
        raise typer.Exit(ClusterError.exit_status * request.sccache)


@_cache.command()
def export(
    file: _File,
    age: Annotated[
        str, typer.Option("--age", metavar="AGE", help="Leave out what is unused for this.")
    ] = "7d",
    size: Annotated[
        str, typer.Option("--size", metavar="SIZE", help="The most that it may unpack to.")
    ] = "20G",
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Write what the recent builds used to one file."""
    from orchestrator.client import cache_files

    request = ExportRequest(caps.age("--age", age), caps.size("--size", size))
    exported = cache_files.export(partial(connect, coordinator, Home(), tell), file, request)
    if json:
        show_json({"file": str(file), **{k: v for k, v in asdict(exported).items() if k != "blob"}})
    else:
        show(cache_reports.of_exported(exported, file))


@_cache.command(name="import")
def import_(file: _File, coordinator: Coordinator = "", json: Json = False) -> None:
    """Add an exported file's results to the cache. It trusts the file's author."""
    from orchestrator.client import cache_files

    imported = cache_files.import_(partial(connect, coordinator, Home(), tell), file)
    show_json(asdict(imported)) if json else show(
        f"Imported {counted(imported.results, 'result')}, {imported.new:,} new."
    )


def _build_of(api: Api, build: str | None, file: str | None, owner: str) -> Build:
    """A file's own checkout comes before the current folder's."""
    is_here = build is None and file and os.path.isfile(file)
    return find_build(api, os.path.dirname(os.path.abspath(file or "")) if is_here else build, owner)


def _in_checkout(file: str, build: Build) -> str:
    path = os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))
    inside = os.path.lexists(path) and path.startswith(f"{build.checkout}/")
    return os.path.relpath(path, build.checkout) if inside else os.path.normpath(file)
