"""The commands that start builds and report on them."""

from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from orchestrator.cli import completion, narration, summary
from orchestrator.cli.display import follow
from orchestrator.cli.flags import Coordinator, Json, Name
from orchestrator.cli.main import INTERRUPTED
from orchestrator.cli.terminal import show, show_json, tell
from orchestrator.client import Client, Submitted
from orchestrator.client.link import StaleUploadError
from orchestrator.config.init import write_starter
from orchestrator.errors import ClusterError
from orchestrator.wire.messages import Artifact, Build

_SUBMITS = 3  # Sources and artifacts may each turn out damaged, and a submit mends either.

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The project's checkout.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="For the artifacts. Default: DIR/dist/CONFIG.")]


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
    )
    for repairs_left in reversed(range(_SUBMITS)):
        submitted = start(clean=clean)
        if detach:
            show_json(summary.as_json(submitted.build, [])) if json else show(submitted.build.id)
            return
        try:
            build = follow(submitted.events())
        except KeyboardInterrupt:
            _conclude(_cancel(submitted), [], json, INTERRUPTED)
        if build.preview:
            _conclude(build, [], json)
        if build.state == "succeeded":
            with suppress(*[StaleUploadError] * bool(repairs_left)):
                artifacts = submitted.download()
                _conclude(build, artifacts, json, more=summary.of_artifacts(artifacts, build.out))
        elif not (repairs_left and build.failure and build.failure.reason == StaleUploadError.reason):
            _conclude(build, [], json)
        tell("A stored file was damaged: submitting again to replace it.")
        clean &= build.state != "succeeded"


@app.command()
def status(build: Name = None, coordinator: Coordinator = "", json: Json = False) -> None:
    """Show a build's state and its steps so far."""
    found = _find(coordinator, build)
    if json:
        show_json(summary.as_json(found.build, found.artifacts()))
    else:
        show(summary.as_text(found.build) + (f"\n{found.build.failure.cause}" if found.build.failure else ""))


@app.command()
def watch(build: Name = None, coordinator: Coordinator = "", json: Json = False) -> None:
    """Follow a build to its end. Ctrl-C leaves it running."""
    found = _find(coordinator, build)
    ended, artifacts = follow(found.events()), found.artifacts()
    _conclude(ended, artifacts, json, more=f"`orch fetch {ended.id}` gets its artifacts." * bool(artifacts))


@app.command()
def logs(build: Name = None, coordinator: Coordinator = "", json: Json = False) -> None:
    """Print every attempt's output, and failed commands."""
    events = _find(coordinator, build).events(past_only=True)
    if json:
        show_json([asdict(event.finished) for event in events if event.finished])
    else:
        for text in filter(None, map(narration.logged, events)):
            show(text)


@app.command()
def cancel(build: Name = None, coordinator: Coordinator = "", json: Json = False) -> None:
    """Stop a build. The default is this checkout's latest that has not ended."""
    found = Client(coordinator, tell=tell).find(build, unended_first=True)
    if found.build.ended:
        tell("The build had already ended.")
    ended = found.cancel()
    show_json(summary.as_json(ended, found.artifacts())) if json else show(summary.as_text(ended))


@app.command()
def fetch(
    build: Name = None,
    out: Out = None,
    path: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="These files under build/ or src/ instead. Repeatable."),
    ] = None,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Download a build's artifacts, even if they failed to verify, or any file of its workspace."""
    found = _find(coordinator, build)
    artifacts = found.download_paths(path, out) if path else found.download(out)
    if found.build.state != "succeeded" and not path:
        tell("warning: these artifacts did not pass the verify stage.")
    if json:
        show_json(summary.as_json(found.build, artifacts))
    else:
        show(summary.of_artifacts(artifacts, found.build.out))


@app.command()
def shell(
    build: Name = None,
    command: Annotated[
        str, typer.Option("-c", "--command", metavar="COMMAND", help="Run this, and end.")
    ] = "",
    coordinator: Coordinator = "",
) -> None:
    """Open a shell in a build's workspace, as its commands saw it."""
    raise typer.Exit(_find(coordinator, build).shell(command, tell))


@app.command()
def builds(
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many.")] = 20,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """List builds, newest first."""
    listed = Client(coordinator, tell=tell).builds(limit)
    show_json([summary.as_json(build, None) for build in listed]) if json else show(summary.of_builds(listed))


@app.command()
def init(folder: Folder = Path(), json: Json = False) -> None:
    """Write a commented orch.toml: a known project's, or one from the project's own options."""
    path = write_starter(folder)
    show_json({"path": str(path)}) if json else show(f"Wrote {path}")


def _cancel(submitted: Submitted) -> Build:
    tell("Cancelling the build. Interrupt again to leave without waiting.")
    try:
        return submitted.cancel()
    except (KeyboardInterrupt, ClusterError):
        tell(
            f"The coordinator has not confirmed that. If the build goes on: orch cancel {submitted.build.id}"
        )
        raise


def _find(coordinator: str, name: str | None) -> Submitted:
    return Client(coordinator, tell=tell).find(name)


def _conclude(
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
