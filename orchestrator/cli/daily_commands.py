"""`orch develop`, `orch test` and `orch run`."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import building
from orchestrator.cli.building import Ended
from orchestrator.cli.flags import (
    Config,
    Coordinator,
    Defines,
    Json,
    KeepGoing,
    NoCache,
    NoIsolation,
    Project,
    Variables,
    Verbose,
)
from orchestrator.cli.terminal import one_line, tell
from orchestrator.client import Client, program
from orchestrator.client.develop import active_python
from orchestrator.client.submit import Goal
from orchestrator.errors import OrchError, UsageError
from orchestrator.sandbox.sandbox import ROOT
from orchestrator.wire.messages import DEVELOP, JUNIT, RUN, TEST, Test

app = typer.Typer()


@app.command()
def develop(
    folder: Project = None,
    config: Config = "cpu-linux",
    define: Defines = None,
    env: Variables = None,
    watch: Annotated[bool, typer.Option("--watch", help="Build again whenever a file is saved.")] = False,
    no_build_isolation: NoIsolation = False,
    keep_going: KeepGoing = False,
    verbose: Verbose = False,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Build, and install the package as editable into the active Python."""
    checkout = building.checkout(folder)

    def once() -> Ended:
        python = active_python()
        submit = _submitter(coordinator, checkout, config, define, env, keep_going, no_build_isolation)
        ended = submit(Goal(DEVELOP, python=python.version), json, verbose, False)
        more = "" if ended.status else f"{ended.submitted.install(python)} is editable in {python.prefix}"
        building.report(ended, json, one_line(more))
        return ended

    if not watch:
        raise typer.Exit(once().status)
    from orchestrator.client.watching import saves  # It takes a while to load.

    for _ in saves(checkout):
        try:
            once()
        except OrchError as error:
            tell(f"error: {error}")
        tell("Watching for changes. Ctrl-C ends that.")


def _selecting(flag: str, text: str) -> object:
    return typer.Option(flag, metavar="REGEX", help=text)


@app.command()
def test(
    folder: Project = None,
    config: Config = "cpu-linux",
    define: Defines = None,
    env: Variables = None,
    names: Annotated[str, _selecting("-R", "Only the tests whose names match.")] = "",
    excluded_names: Annotated[str, _selecting("-E", "Not those whose names match.")] = "",
    labels: Annotated[list[str] | None, _selecting("-L", "Only those with such a label.")] = None,
    excluded_labels: Annotated[list[str] | None, _selecting("-LE", "Not those with such a label.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit's XML here too.")] = None,
    no_cache: NoCache = False,
    no_build_isolation: NoIsolation = False,
    keep_going: KeepGoing = False,
    verbose: Verbose = False,
    coordinator: Coordinator = "",
    json: Json = False,
) -> None:
    """Build, and run the tests whose last pass no longer holds."""
    if junit and (junit.is_dir() or not _may_be_replaced(junit)):
        raise UsageError(f"--junit {junit} would replace what is no report of tests", "Name another file.")
    submit = _submitter(
        coordinator, building.checkout(folder), config, define, env, keep_going, no_build_isolation
    )
    selection = Test(
        names=names,
        excluded_names=excluded_names,
        labels=tuple(labels or ()),
        excluded_labels=tuple(excluded_labels or ()),
    )
    ended = submit(Goal(TEST, selection), json, verbose, no_cache)
    if ended.build.local_files.get("counters"):
        program.gather_profiles(Path(ended.build.out, ended.build.local_folder), ROOT)
    if junit:
        _copy_junit(ended, junit)
    building.conclude(
        ended, json, "\n".join(f"Wrote {one_line(str(path))}" for path in [*ended.reports.values()][:8])
    )


@app.command()
def run(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="An executable's target.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS...]", help="For the program.")
    ] = None,
    config: Config = "cpu-linux",
    define: Defines = None,
    env: Variables = None,
    gdb: Annotated[bool, typer.Option("--gdb", help="Start it in gdb.")] = False,
    verbose: Verbose = False,
    coordinator: Coordinator = "",
) -> None:
    """Build a program, and run it here."""
    debugger = program.find_debugger() if gdb else ""
    submit = _submitter(coordinator, building.checkout(None), config, define, env, False, False)
    ended = submit(Goal(RUN, program=target), False, verbose, False)
    if ended.status:
        building.conclude(ended, json=False)
    raise typer.Exit(program.run(ended.build, target, arguments or (), debugger, tell))


def _submitter(
    coordinator: str,
    checkout: Path,
    config: str,
    defines: list[str] | None,
    env: list[str] | None,
    keep_going: bool,
    no_build_isolation: bool,
) -> Callable[[Goal, bool, bool, bool], Ended]:
    start = partial(
        Client(coordinator, tell=tell).submit,
        checkout,
        config=config,
        defines=defines or (),
        env=env or (),
        keep_going=keep_going,
        attached=True,
        no_build_isolation=no_build_isolation,
    )

    def submit(goal: Goal, json: bool, verbose: bool, no_cache: bool) -> Ended:
        return building.build(lambda _: start(goal=goal, verbose=verbose, no_cache=no_cache), json, verbose)

    return submit


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or b"<testsuite" in start


def _copy_junit(ended: Ended, target: Path) -> None:
    """An earlier run's must not pass for this one's."""
    found = [path for name, path in ended.reports.items() if name.endswith(".xml") and _may_be_replaced(path)]
    if not (source := ended.reports.get(JUNIT) or next(iter(found), None)):
        if target.is_file():
            target.unlink()
        if not ended.status:
            tell("warning: there is no JUnit report. `test.outputs` must name one that the command writes.")
    elif not (target.exists() and os.path.samefile(source, target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
