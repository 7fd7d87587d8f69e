"""`orch submit`."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from orchestrator.cli import completion, summary
from orchestrator.cli.display import follow
from orchestrator.cli.flags import Coordinator, Folder, Json, Out
from orchestrator.cli.main import INTERRUPTED
from orchestrator.cli.terminal import show, show_json, tell
from orchestrator.client import Client, Submitted
from orchestrator.client.link import StaleUploadError
from orchestrator.errors import ClusterError
from orchestrator.wire.messages import Artifact, Build

_SUBMITS = 3  # Sources and artifacts may each turn out damaged, and a submit mends either.

app = typer.Typer()


@app.command()
def submit(
    folder: Folder = Path(),
    config: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Built in, from orch.toml, or a preset.", autocompletion=completion.configs
        ),
    ] = "cpu-linux",
    target: Annotated[
        list[str] | None, typer.Option(metavar="T", help="Build this target. Repeatable.")
    ] = None,
    define: Annotated[
        list[str] | None, typer.Option("-D", metavar="VAR=VALUE", help="A CMake option.")
    ] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A variable for the build.")] = None,
    out: Out = None,
    clean: Annotated[bool, typer.Option("--clean", help="Start from a new workspace.")] = False,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Read neither cache.")] = False,
    audit_cache: Annotated[
        str | None, typer.Option(metavar="FRACTION", help="Rebuild this share of the hits, and compare.")
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Build all that a failure allows.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Print the build's id and return.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Configure, show the plan, and stop.")] = False,
    no_build_isolation: Annotated[
        bool, typer.Option("--no-build-isolation", help="Give the backend this shell's Python packages.")
    ] = False,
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
        folder,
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
    )
    for repairs_left in reversed(range(_SUBMITS)):
        submitted = start(clean=clean)
        if detach:
            show_json(summary.as_json(submitted.build, [])) if json else show(submitted.build.id)
            return
        try:
            build = follow(submitted.events())
        except KeyboardInterrupt:
            conclude(_cancel(submitted), [], json, INTERRUPTED)
        if build.preview:
            conclude(build, [], json)
        if build.state == "succeeded":
            with suppress(*[StaleUploadError] * bool(repairs_left)):
                artifacts = submitted.download()
                conclude(build, artifacts, json, more=summary.of_artifacts(artifacts, build.out))
        elif not (repairs_left and build.failure and build.failure.reason == StaleUploadError.reason):
            conclude(build, [], json)
        tell("A stored file was damaged: submitting again to replace it.")
        clean &= build.state != "succeeded"


def _cancel(submitted: Submitted) -> Build:
    tell("Cancelling the build. Interrupt again to leave without waiting.")
    try:
        return submitted.cancel()
    except (KeyboardInterrupt, ClusterError):
        tell(
            f"The coordinator has not confirmed that. If the build goes on: orch cancel {submitted.build.id}"
        )
        raise


def conclude(
    build: Build, artifacts: list[Artifact], json: bool, status: int = 0, more: str = ""
) -> NoReturn:
    tell(f"{summary.as_text(build)}\n{more}".rstrip())
    if build.failure:
        tell(f"error: {build.failure.cause}\n{build.failure.remedy}".rstrip())
    if json:
        show_json(summary.as_json(build, artifacts))
    raise typer.Exit(
        status or (build.failure.exit_status if build.failure else int(build.state != "succeeded"))
    )
