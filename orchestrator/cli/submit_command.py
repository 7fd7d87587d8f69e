"""`orch submit`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import building, completion, matrix, summary
from orchestrator.cli.flags import (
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
from orchestrator.cli.matrix import Variant
from orchestrator.cli.terminal import show, show_json, tell
from orchestrator.client import Client, Submitted
from orchestrator.client.client import checked
from orchestrator.client.submit import folder_of, pythons_of
from orchestrator.config import values
from orchestrator.launch.embedded.home import Home

app = typer.Typer()


@app.command()
def submit(
    folder: Project = None,
    config: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Built in, from orch.toml, or a preset. Repeatable. Default: ORCH_CONFIG, or cpu-linux.",
            autocompletion=completion.configs,
        ),
    ] = None,
    python: Annotated[
        list[str] | None, typer.Option(metavar="VERSIONS", help="Build for each of these, such as 3.11,3.12.")
    ] = None,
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
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="End the build after this, such as 2h.")
    ] = None,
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
    checkout, client = folder or (Path() if git else building.checkout(None)), Client(coordinator, tell=tell)
    named = () if python is None else checked("--python", values.python_versions, python)
    variants = [
        Variant(name, version)
        for name in dict.fromkeys(config or [os.environ.get("ORCH_CONFIG") or "cpu-linux"])
        for version in named or (() if git else pythons_of(checkout, name, Home())) or [""]
    ]

    has_several_configs = len({each.config for each in variants}) > 1

    def start(variant: Variant, has_succeeded: bool) -> Submitted:
        return client.submit(
            checkout,
            config=variant.config,
            python=variant.python,
            targets=target or (),
            defines=define or (),
            env=env or (),
            out=out / folder_of(variant.config) if out and has_several_configs else out,
            clean=clean and not has_succeeded,
            no_cache=no_cache,
            keep_going=keep_going,
            audit_cache=0 if audit_cache is None else audit_cache,
            git=git or "",
            ref=ref or "",
            dry_run=dry_run,
            no_build_isolation=no_build_isolation,
            no_verify=no_verify,
            verbose=verbose,
            timeout=0 if timeout is None else timeout,
            attached=not detach,
        )

    if variants[1:] and detach:
        matrix.detach(variants, start, json)
        return
    if variants[1:]:
        matrix.build(variants, start, json, verbose)
    if detach:
        started = start(variants[0], False).build
        show_json(summary.as_json(started, [])) if json else show(started.id)
        return
    ended = building.build(partial(start, variants[0]), json, verbose)
    building.conclude(ended, json, ended.artifacts_text())
