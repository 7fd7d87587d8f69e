"""The commands that prepare, follow and look into builds."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import narration, summary
from orchestrator.cli.building import Ended, conclude
from orchestrator.cli.display import follow
from orchestrator.cli.flags import Coordinator, Folder, Json, Name, Out
from orchestrator.cli.terminal import show, show_json, tell
from orchestrator.client import Client, Submitted
from orchestrator.config.init import write_starter

app = typer.Typer()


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
    ended, artifacts = follow(found.events(), narrator := narration.Narrator()), found.artifacts()
    more = f"`orch fetch {ended.id}` gets its artifacts." if artifacts else ""
    conclude(Ended(found, narrator.cause, artifacts), json, more)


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


def _find(coordinator: str, name: str | None) -> Submitted:
    return Client(coordinator, tell=tell).find(name)
