"""Builds several configs, or one for several Pythons, in one command."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

import typer

from orchestrator.cli import building, summary
from orchestrator.cli.building import Ended
from orchestrator.cli.terminal import one_line, show, show_json, tell
from orchestrator.client import Submitted
from orchestrator.errors import OrchError, UsageError


class Variant(NamedTuple):
    config: str
    python: str


Start = Callable[[Variant, bool], Submitted]  # is told whether an earlier submit of it has succeeded


def detach(variants: Sequence[Variant], start: Start, json: bool) -> None:
    builds = [start(each, False).build for each in variants]
    if json:
        show_json([summary.as_json(each, []) for each in builds])
    else:
        show("\n".join(each.id for each in builds))


def build(variants: Sequence[Variant], start: Start, json: bool, verbose: bool) -> NoReturn:
    """Each config's first Python goes ahead, so that the others find in the cache what has no Python."""
    firsts = [
        each
        for number, each in enumerate(variants)
        if not number or variants[number - 1].config != each.config
    ]
    started: dict[Variant, Submitted] = {}
    ended: dict[Variant, Ended] = {}
    delivered: dict[tuple[str, str], str] = {}
    try:
        for wave in (firsts, [each for each in variants if each not in firsts]):
            for variant in wave:
                started[variant] = start(variant, False)
                started[variant].hold()
            for variant in wave:
                tell(one_line(f"{variant.config}{', Python ' if variant.python else ''}{variant.python}:"))
                begin = partial(_first_or_again, [started[variant]], partial(start, variant))
                ended[variant] = building.build(begin, False, verbose, partial(_refuse_collisions, delivered))
    except BaseException:
        for variant in started.keys() - ended.keys():
            with suppress(OrchError):
                started[variant].cancel()
        raise
    results = [ended[each] for each in variants]
    for each in sorted(results, key=lambda each: each.status):
        building.report(each, False, each.artifacts_text())
    if failed := sum(bool(each.status) for each in results):
        tell(f"{failed} of {len(results)} builds failed.")
    if json:
        show_json([summary.as_json(each.build, each.artifacts) for each in results])
    raise typer.Exit(max(each.status for each in results))


def _first_or_again(
    first: list[Submitted], start: Callable[[bool], Submitted], has_succeeded: bool
) -> Submitted:
    return first.pop() if first else start(has_succeeded)


def _refuse_collisions(delivered: dict[tuple[str, str], str], submitted: Submitted) -> None:
    """One config's Pythons share an output folder."""
    build = submitted.build
    for artifact in submitted.artifacts():
        is_other = delivered.setdefault((build.out, artifact.path), artifact.content) != artifact.content
        if is_other and build.variant:
            raise UsageError(
                f"the build for Python {build.variant} has made another {artifact.path} than the last one",
                f"Build for one Python, or fetch this one elsewhere: orch fetch {build.id} --out DIR",
            )
