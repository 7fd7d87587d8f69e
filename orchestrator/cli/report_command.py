"""`orch report`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.flags import Coordinator, Json, Name
from orchestrator.cli.terminal import one_line, show, show_json, tell
from orchestrator.client.api import Api
from orchestrator.client.cluster import connect, find_build
from orchestrator.client.fetch import prepare
from orchestrator.embedded.home import Home
from orchestrator.errors import UsageError
from orchestrator.units import duration

app = typer.Typer()


@app.command()
def report(
    build: Name = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: orch-report.html, beside the artifacts.")
    ] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a Perfetto trace.")] = None,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Write an HTML page that shows where a build's time went."""
    from orchestrator.observe.profile import Profile  # These take a while to load.
    from orchestrator.report import findings, page
    from orchestrator.report import trace as perfetto

    api = connect(coordinator, Home(), tell)
    found = find_build(api, build)
    profile = Profile.decode(_blob(api, found.profile)) if found.profile else Profile()
    events = api.events(found.id, past_only=True)
    facts = findings.examine(found, events, profile, api.headers(found.id), api.explain(found.id).causes)
    if out is None:
        prepare(out := Path(found.out), Path(found.checkout))
    if trace and os.path.realpath(trace) == os.path.realpath(out) and not out.is_dir():
        raise UsageError("--out and --trace name the same file", "Give each its own.")
    path = _write(out, "orch-report.html", page.render(facts))
    trace_path = trace and _write(trace, "orch-trace.json", perfetto.render(facts))
    if json:
        return show_json({"path": path, "trace": trace_path, **facts.as_json()})
    whole, critical = duration(found.seconds), duration(facts.critical_seconds)
    lines = [f"build {found.id}: {whole}, with a critical path of {critical}"]
    if facts.saving is not None:
        lines.append(f"Twice the workers would save {duration(facts.saving)}.")
    return show("\n".join([*lines, *(f"Wrote {one_line(each)}" for each in (path, trace_path) if each)]))


def _blob(api: Api, digest: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        api.download([digest], Path(folder), lambda _, file: os.replace(file, Path(folder, digest)))
        return Path(folder, digest).read_bytes()


def _write(path: Path, name_in_folder: str, text: str) -> str:
    path = path / name_in_folder if path.is_dir() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return os.path.abspath(path)
