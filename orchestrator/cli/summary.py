"""A build's result, for people and as JSON."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from orchestrator.cli import preview
from orchestrator.cli.terminal import counted, one_line, table
from orchestrator.units import duration
from orchestrator.wire.messages import STAGES, Artifact, Audit, Build, Counts, Faults

_ARTIFACTS_NAMED = 8
_OF_PROGRESS = ("done", "total", "seconds_left")
_GPU = {"passed": "passed", "not-run": "DID NOT RUN: no worker has a device for it"}


def as_json(build: Build, artifacts: Sequence[Artifact] | None) -> dict[str, Any]:
    value: dict[str, Any] = {
        "id": build.id,
        "config": build.config,
        "state": build.state,
        "seconds": round(build.seconds, 3),
        "checkout": build.checkout,
        "user": build.user,
        "ref": build.ref,
        "python": build.variant or None,
        "waiting": build.waiting or None,
        "progress": build.progress and {name: getattr(build.progress, name) for name in _OF_PROGRESS},
        "submitted": round(build.submitted, 3),
        "steps": {stage: asdict(build.steps.get(stage, Counts())) for stage in STAGES},
        "workers": build.workers,
        "flaky": build.flaky,
        "local_compiles": build.local_compiles,
        "unscheduled": build.unscheduled,
        "untraced": build.untraced,
        "cuda_archs": build.architectures,
        "passed_env": build.passed_env,
        "plan": build.preview and asdict(build.preview),
        "cache": {**asdict(build.cache), "saved_seconds": round(build.cache.saved_seconds, 3)},
        "audit": build.audit and asdict(build.audit),
        "verify": build.verification and asdict(build.verification),
        "tests": build.tests and asdict(build.tests),
        "reports": [os.path.join(build.out, each.path) for each in build.reports],
        "faults": asdict(build.faults),
        "error": build.failure and asdict(build.failure),
    }
    if artifacts is not None:
        value["artifacts"] = [
            {
                "path": os.path.join(build.out, artifact.path),
                "sha256": artifact.sha256,
                "bytes": artifact.size,
            }
            for artifact in artifacts
        ]
    return value


def as_text(build: Build) -> str:
    if build.preview:
        return preview.as_text(build, build.preview)
    verb = "in" if build.ended else "for"
    name = one_line(f"{build.config}, Python {build.variant}" if build.variant else build.config)
    lines = [f"build {build.id} ({name}) {build.state} {verb} {duration(build.seconds)}"]
    if (progress := build.progress) and progress.total:
        left = f", about {duration(round(progress.seconds_left))} left" if progress.seconds_left >= 1 else ""
        lines.append(f"  progress   {progress.done:,} of {progress.total:,} steps{left}")
    lines += (
        f"  now        {one_line(each)}" for each in (build.progress.activities if build.progress else ())
    )
    lines += [f"  waiting    for {one_line(build.waiting)}"] if build.waiting else []
    for stage in STAGES:
        counts = asdict(build.steps.get(stage, Counts()))
        names = {"retries": "retry"} if counts["retries"] == 1 else {}
        if words := ", ".join(
            f"{number:,} {names.get(name, name)}" for name, number in counts.items() if number
        ):
            lines.append(f"  {stage:10} {words}")
    if tests := build.tests:
        numbers = {"passed": tests.passed, "skipped": tests.skipped, "failed": build.steps["test"].failed}
        lines.append(f"  verdicts   {', '.join(f'{n:,} {name}' for name, n in numbers.items() if n)}")
    lines += [f"  CUDA       {one_line(', '.join(build.architectures))}"] if build.architectures else []
    lines += (
        f"  flaky      {one_line(step)} took {attempts} attempts" for step, attempts in build.flaky.items()
    )
    if words := _of_faults(build.faults):
        lines.append(f"  {'survived' if build.state == 'succeeded' else 'faults':10} {words}")
    use = build.cache
    if action_hits(build) or use.sccache_hits:
        tiers = f"{action_hits(build):,} from the action cache, {use.sccache_hits:,} from sccache"
        lines.append(f"  hits       {tiers}, {duration(use.saved_seconds)} saved")
    if build.audit:
        lines.append(f"  audit      {_of_audit(build.audit)}")
    if verified := build.verification:
        lines += [f"  imported   {_some(verified.imported)}"] if verified.imported else []
        lines += [f"  external   {_some(verified.external)}"] if verified.external else []
        lines += (f"  NOT TRIED  {one_line(text)}" for text in verified.untried[:_ARTIFACTS_NAMED])
        lines += [f"  GPU check  {_GPU[verified.gpu]}"] if verified.gpu in _GPU else []
    if build.local_compiles:
        lines.append(f"  {counted(build.local_compiles, 'compile')} had to run on the coordinator, uncached")
    lines += (
        f"  {one_line(step)} compiled {counted(objects, 'object')} by itself, on the coordinator, uncached"
        for step, objects in build.unscheduled.items()
    )
    if build.untraced:
        steps = counted(len(build.untraced), "step")
        lines.append(
            f"  {steps} could not be traced, and will run in every build: {_some(list(build.untraced))}"
        )
    return "\n".join(lines)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _ARTIFACTS_NAMED:,} more" if len(names) > _ARTIFACTS_NAMED else ""
    return one_line(", ".join(names[:_ARTIFACTS_NAMED])) + more


def _of_faults(faults: Faults) -> str:
    counts = {
        "lost job": faults.lost,
        "memory shortage": faults.memory,
        "coordinator restart": faults.restarts,
    }
    return ", ".join(counted(number, name) for name, number in counts.items() if number)


def _of_audit(audit: Audit) -> str:
    if not audit.checked:
        return "no hit was checked; with --clean, steps that are current become hits"
    text = f"{counted(audit.checked, 'hit')} checked, {len(audit.mismatches):,} wrong"
    if varying := audit.unreproducible:
        text += f", {len(varying):,} not reproducible, such as {one_line(varying[0])}"
    return text


def of_artifacts(artifacts: Sequence[Artifact], out: str) -> str:
    if not artifacts:
        return "The build made no artifact. Name files with `artifacts` in orch.toml."
    lines = [f"{counted(len(artifacts), 'artifact')} in {one_line(out)}"]
    lines += (f"  {one_line(artifact.path)}" for artifact in artifacts[:_ARTIFACTS_NAMED])
    if len(artifacts) > _ARTIFACTS_NAMED:
        lines.append(f"  and {len(artifacts) - _ARTIFACTS_NAMED:,} more")
    return "\n".join(lines)


def of_builds(builds: Sequence[Build]) -> str:
    rows = [["ID", "SUBMITTED", "STATE", "TIME", "CONFIG", "USER", "REF", "CHECKOUT"]]
    for build in builds:
        submitted = time.strftime("%Y-%m-%d %H:%M", time.localtime(build.submitted))
        rows.append(
            [
                build.id,
                submitted,
                build.state,
                duration(build.seconds),
                build.config,
                build.user,
                build.ref,
                build.checkout,
            ]
        )
    return table(rows)


def action_hits(build: Build) -> int:
    """Of every stage. A link counts also if its POST_BUILD commands then ran."""
    others = sum(counts.cached for stage, counts in build.steps.items() if stage not in ("compile", "link"))
    return build.cache.action_hits + build.cache.link_hits + others
