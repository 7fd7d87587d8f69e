"""`orch report`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.flags import Coordinator, Json, Name
from orchestrator.cli.terminal import one_line, show, show_json, tell
from orchestrator.client.cache_api import CacheApi
from orchestrator.client.cluster import connect, find_build
from orchestrator.client.fetch import put_report
from orchestrator.client.output_folder import check_destination
from orchestrator.client.output_record import REPORT
from orchestrator.errors import UsageError
from orchestrator.launch.embedded.home import Home
from orchestrator.units import duration

_MARK_WITHIN = 256  # bytes

app = typer.Typer()


@app.command()
def report(
    build: Name = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Default: orch-report.html, beside the artifacts.")
    ] = None,
    trace: Annotated[str | None, typer.Option(metavar="FILE", help="Also write a Perfetto trace.")] = None,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Write an HTML page that shows where a build's time went."""
    from orchestrator.observe.profile import Profile  # These take a while to load.
    from orchestrator.report import findings, page
    from orchestrator.report import trace as perfetto

    api = connect(coordinator, Home(), tell)
    found = find_build(api, build, Home().owner() if coordinator.strip() else "")
    profile = Profile.decode(api.read(found.profile)) if found.profile else Profile()
    events = api.events(found.id, past_only=True)
    caches = CacheApi(api)
    facts = findings.examine(
        found, events, profile, caches.headers(found.id), caches.explain(found.id).causes
    )
    page_file = Path(found.out, REPORT) if out is None else _file("--out", out, REPORT, page.MARK)
    trace_file = None if trace is None else _file("--trace", trace, "orch-trace.json", perfetto.MARK)
    if trace_file and trace_file.resolve() == page_file.resolve():
        raise UsageError("--out and --trace name the same file", "Give each its own.")
    if out is None:
        check_destination(Path(found.out), Path(found.checkout))
        path = str(put_report(api, found, page.render(facts).encode(), tell))
    else:
        path = _write(page_file, page.render(facts))
    trace_path = trace_file and _write(trace_file, perfetto.render(facts))
    if json:
        return show_json({"path": path, "trace": trace_path, **facts.as_json()})
    whole, critical = duration(found.seconds), duration(facts.critical_seconds)
    lines = [f"build {found.id}: {whole}, with a critical path of {critical}"]
    if facts.tells_saving:
        lines.append(f"Twice the workers would save {duration(facts.saving or 0)}.")
    return show("\n".join([*lines, *(f"Wrote {one_line(each)}" for each in (path, trace_path) if each)]))


def _file(flag: str, given: str, name_in_folder: str, mark: bytes) -> Path:
    """Only an earlier file of the same kind, which starts with `mark`, is written over."""
    if given in ("", "-"):
        raise UsageError(f"{flag} needs a file's name", "For a script, there is --json.")
    path = Path(given, name_in_folder) if given.endswith("/") or os.path.isdir(given) else Path(given)
    if not (above := next(each for each in path.absolute().parents if os.path.lexists(each))).is_dir():
        raise UsageError(f"{flag}: {above} is not a folder", "Choose another path.")
    if path.is_file():
        with path.open("rb") as file:
            if (start := file.read(_MARK_WITHIN)) and mark not in start:
                raise UsageError(f"{flag}: {path} exists, and Orch did not write it", "Choose another name.")
    return path


def _write(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return os.path.abspath(path)
