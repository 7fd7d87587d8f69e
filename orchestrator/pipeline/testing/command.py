"""Runs the config's `test.command` in the checkout, with the package installed as `orch develop` would."""

import configparser
import os
import re
import shutil
import stat
from dataclasses import replace
from pathlib import Path

from orchestrator.action.model import Action, Mode
from orchestrator.engine.engine import Engine
from orchestrator.engine.single import SingleAttempt, count_cached, run_single
from orchestrator.executors.shared_sandbox import SharedSandbox
from orchestrator.package import wheel
from orchestrator.pipeline import collect, globs
from orchestrator.pipeline.built import Built
from orchestrator.pipeline.develop.stage import Site, site_of
from orchestrator.pipeline.package.finishing import lay_out
from orchestrator.pipeline.pythons import tool_python
from orchestrator.pipeline.pythons.pythons import Pythons
from orchestrator.pipeline.testing.ctest import Case
from orchestrator.pipeline.testing.passes import Passes
from orchestrator.pipeline.testing.runs import Runs
from orchestrator.sandbox.threads import in_thread
from orchestrator.store.digests import digest_bytes
from orchestrator.store.folders import walk
from orchestrator.store.tree import Entries
from orchestrator.wire.editable import FINDER, LAYOUT, SITE
from orchestrator.wire.messages import Test

LABEL = "command"
_TICK = 10_000_000  # A file's time lags the clock a little.
_SCRIPT = "#!/usr/bin/env python3\nimport sys, {0}\nsys.exit({0}.{1}())\n"


async def run(engine: Engine, pythons: Pythons, built: Built, asked: Test, template: Action) -> None:
    root, passes = engine.root, Passes(engine)
    site = await site_of(engine, pythons, built)
    requires = list(asked.requires)
    if site and (requires or root.request.python):
        needed = wheel.requirements(root.workspace.blobs, site.editable.installed)
        requires += (each for each in needed if not re.search(r";.*\bextra\b", each))
    packages = ""
    if requires:
        tool = await tool_python.provide(
            pythons, root.environment.python_version, requires, root.request.borrowed
        )
        own, packages = tool.action(root, ()), tool.root.name
        template = replace(
            own,
            variables={**own.variables, **template.variables},
            mounted={**own.mounted, **template.mounted},
        )
    case = Case(LABEL, ("/bin/sh", "-c", root.for_commands(asked.command)), f"{root.path}/src", {})
    package = digest_bytes(site.editable.encode() + repr(site.files).encode()) if site else ""
    command = passes.command(case, more=f"{package} {packages} {asked.outputs}")
    if found := await passes.find(command):
        count_cached(engine, "test", LABEL, found.output, found.seconds)
        return await _report(engine, found.entries)

    async def attempt(task: SingleAttempt) -> None:
        sandbox = SharedSandbox(root, template)
        try:
            properties = {
                "ENVIRONMENT_MODIFICATION": await in_thread(_install, task, site, sandbox) if site else ()
            }
            ended = await Runs(engine).here(replace(case, properties=properties), sandbox)
            await sandbox.stop()
            result = await in_thread(sandbox.observed, ended)
            written = sandbox.layer / "upper" if root.sandbox.has_overlays else root.workspace.root
            await _report(
                engine, outputs := await in_thread(_outputs, engine, asked, written, result.started)
            )
        finally:
            await sandbox.close()
        await (passes.add(LABEL, command, [result], outputs) if result.succeeded else passes.discard(command))
        task.results.append(result := replace(result, reason=f"exit status {result.exit_status}"))
        task.folder = case.folder
        task.check(result, asked.command, f"`test.command` failed ({result.reason})")

    return await run_single(engine, "test", LABEL, await passes.why_missed(LABEL, command), attempt, Mode())


def _install(task: SingleAttempt, site: Site, sandbox: SharedSandbox) -> list[str]:
    """Returns the changes to the variables."""
    root = task.engine.root
    folder, seen_at = sandbox.layer / "scratch/package", f"{root.sandbox.scratch_of(sandbox.layer)}/package"
    lay_out(root.workspace.blobs, site.files, folder)
    lay_out(root.workspace.blobs, site.editable.installed, folder / "python")
    built = [name.removeprefix(f"{SITE}/") for name in site.files]
    (folder / LAYOUT).write_text(site.editable.layout(f"{root.path}/src", built), "utf-8")
    start = f"\ninstall({seen_at!a}, {site.editable.tops!a}, in_builds=True)\n"
    (folder / "python/sitecustomize.py").write_text(FINDER.read_text("utf-8") + start, "utf-8")
    (folder / "bin").mkdir()
    for script in folder.glob("python/*.data/scripts/*"):
        shutil.copy(script, folder / "bin")
    points = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    points.optionxform = str  # type: ignore[assignment,method-assign]
    points.read(folder.glob("python/*.dist-info/entry_points.txt"), "utf-8")
    for name, target in points.items("console_scripts") if "console_scripts" in points else ():
        (script := folder / "bin" / os.path.basename(name)).write_text(
            _SCRIPT.format(*re.split(r"[:\s\[]+", target))
        )
        script.chmod(0o755)
    return [f"PYTHONPATH=path_list_prepend:{seen_at}/python", f"PATH=path_list_prepend:{seen_at}/bin"]


def _outputs(engine: Engine, asked: Test, written: Path, since: int) -> Entries:
    """They keep their names below src/ or build/."""
    specs, put = list(map(globs.as_spec, asked.outputs)), engine.root.workspace.blobs.put_file
    return {
        path.partition("/")[2]: put(written / path, status)
        for path, status in (walk(written) if specs else ())
        if stat.S_ISREG(status.st_mode) and status.st_ctime_ns > since - _TICK
        if any(spec.match_file(path) for spec in specs)
    }


async def _report(engine: Engine, files: Entries) -> None:
    engine.recorder.add_reports(await in_thread(collect.describe, engine.root.workspace.blobs, files))
