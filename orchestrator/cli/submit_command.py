"""`orch submit`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import building, summary
from orchestrator.cli.flags import (
    Config,
    Coordinator,
    Defines,
    Json,
    KeepGoing,
    NoCache,
    NoIsolation,
    Out,
    Project,
    Variables,
    Verbose,
)
from orchestrator.cli.terminal import show, show_json, tell
from orchestrator.client import Client

app = typer.Typer()


@app.command()
def submit(
    folder: Project = None,
    config: Config = "cpu-linux",
    target: Annotated[
        list[str] | None, typer.Option("--target", "-t", metavar="T", help="Build this target. Repeatable.")
    ] = None,
    define: Defines = None,
    env: Variables = None,
    out: Out = None,
    clean: Annotated[bool, typer.Option("--clean", help="Start from a new workspace.")] = False,
    no_cache: NoCache = False,
    audit_cache: Annotated[
        str | None, typer.Option(metavar="FRACTION", help="Rebuild this share of the hits, and compare.")
    ] = None,
    keep_going: KeepGoing = False,
    verbose: Verbose = False,
    detach: Annotated[bool, typer.Option("--detach", help="Print the build's id and return.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Configure, show the plan, and stop.")] = False,
    no_build_isolation: NoIsolation = False,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Do not try the package.")] = False,
    git: Annotated[str | None, typer.Option(metavar="URL", help="Build a commit of this repository.")] = None,
    ref: Annotated[
        str | None, typer.Option("--ref", metavar="REF", help="Its branch, tag or commit.")
    ] = None,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Build a project and fetch its artifacts."""
    start = partial(
        Client(coordinator, tell=tell).submit,
        folder or (Path() if git else building.checkout(None)),
        config=config,
        targets=target or (),
        defines=define or (),
        env=env or (),
        out=out,
        no_cache=no_cache,
        keep_going=keep_going,
        audit_cache=0 if audit_cache is None else audit_cache,
        git=git or "",
        ref=ref or "",
        dry_run=dry_run,
        no_build_isolation=no_build_isolation,
        no_verify=no_verify,
        verbose=verbose,
    )
    if detach:
        started = start(clean=clean).build
        show_json(summary.as_json(started, [])) if json else show(started.id)
        return
    ended = building.build(lambda has_succeeded: start(clean=clean and not has_succeeded), json, verbose)
    has_artifacts = not (ended.status or ended.build.preview)
    building.conclude(
        ended, json, summary.of_artifacts(ended.artifacts, ended.build.out) if has_artifacts else ""
    )
