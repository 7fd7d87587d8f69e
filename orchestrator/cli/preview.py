"""A dry run's plan, for people."""

from collections import defaultdict

from orchestrator.cli.terminal import one_line
from orchestrator.units import duration
from orchestrator.wire.messages import STAGES, Build, Preview

_WORKERS_NAMED = 8


def as_text(build: Build, preview: Preview) -> str:
    lines = [f"build {build.id} ({one_line(build.config)}) was a dry run"]
    for stage in (stage for stage in STAGES if stage in preview.steps):
        counts = preview.steps[stage]
        words = {"to run": counts.ran, "cached": counts.cached, "current": counts.current}
        lines.append(
            f"  {stage:10} " + ", ".join(f"{number:,} {word}" for word, number in words.items() if number)
        )
    lines += [f"  CUDA       {one_line(', '.join(build.architectures))}"] if build.architectures else []
    lines += ["on the coordinator"] if preview.on_coordinator else []
    for each in preview.on_coordinator:
        more = ", …" if each.count > len(each.examples) else ""
        lines += [f"  {each.count:,}, since {each.reason}", f"    {one_line(', '.join(each.examples))}{more}"]
    return "\n".join([*lines, *_workers(preview), _time(preview)])


def _workers(preview: Preview) -> list[str]:
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in preview.workers:
        groups[each.toolchain][each.problem].append(each.worker)
    lines = []
    for toolchain, by_problem in groups.items():
        lines.append(f"workers for {one_line(toolchain)}")
        for problem, names in sorted(by_problem.items()):
            more = f" and {len(names) - _WORKERS_NAMED:,} more" if len(names) > _WORKERS_NAMED else ""
            verdict = f"no, it {problem}" if problem.startswith(("has", "is", "takes")) else f"no, {problem}"
            lines.append(
                one_line(f"  {', '.join(names[:_WORKERS_NAMED])}{more}: {verdict if problem else 'yes'}")
            )
    return lines


def _time(preview: Preview) -> str:
    hidden = " A nested build, or a later call of ninja, may add steps." if preview.partial else ""
    if not any(counts.ran for counts in preview.steps.values()):
        return f"No step would have to run.{hidden}"
    if not preview.seconds:
        return f"The workers present cannot build it.{hidden}"
    return f"The steps would take about {duration(preview.seconds)}.{hidden}"
