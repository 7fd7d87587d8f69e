"""What every command that builds does: it follows the build, fetches what that left, and concludes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import typer

from orchestrator.cli import summary
from orchestrator.cli.display import follow
from orchestrator.cli.main import INTERRUPTED
from orchestrator.cli.narration import Narrator
from orchestrator.cli.terminal import show_json, tell
from orchestrator.client import Submitted
from orchestrator.client.enclosing import enclosing_checkout
from orchestrator.client.link import StaleUploadError
from orchestrator.errors import ClusterError, UsageError
from orchestrator.wire.messages import Artifact, Build

_SUBMITS = 3  # Sources and artifacts may each turn out damaged, and a submit mends either.


@dataclass(frozen=True)
class Ended:
    submitted: Submitted
    cause: str = ""  # the lines of output that say why it failed
    artifacts: list[Artifact] = field(default_factory=list)
    reports: dict[str, Path] = field(default_factory=dict)

    @property
    def build(self) -> Build:
        return self.submitted.build

    @property
    def status(self) -> int:
        failure = self.build.failure
        return failure.exit_status if failure else int(self.build.state != "succeeded")

    def artifacts_text(self) -> str:
        """Empty after a failure or a dry run."""
        if self.status or self.build.preview:
            return ""
        return summary.of_artifacts(self.artifacts, self.build.out)


def checkout(named: Path | None) -> Path:
    return named or enclosing_checkout(Path.cwd())


def build(
    start: Callable[[bool], Submitted],
    json: bool,
    verbose: bool,
    before_fetch: Callable[[Submitted], None] = lambda _: None,
) -> Ended:
    """`start` is told whether an earlier submit has succeeded."""
    has_succeeded = False
    for repairs_left in reversed(range(_SUBMITS)):
        submitted, narrator = start(has_succeeded), Narrator(verbose)
        try:
            ended = follow(submitted.events(), narrator)
        except KeyboardInterrupt:
            _cancel(submitted)
            conclude(Ended(submitted), json, status=INTERRUPTED)
        if ended.preview:
            return Ended(submitted)
        if has_succeeded := ended.state == "succeeded":
            with suppress(*([StaleUploadError] if repairs_left else [])):
                if ended.goal:
                    return Ended(submitted, reports=submitted.download_side_files())
                before_fetch(submitted)
                return Ended(submitted, artifacts=submitted.download())
        elif not (repairs_left and ended.failure and ended.failure.reason == StaleUploadError.reason):
            return Ended(submitted, narrator.cause, reports=_left_by_a_failure(submitted))
        tell("A stored file was damaged: submitting again to replace it.")
    raise AssertionError


def _left_by_a_failure(submitted: Submitted) -> dict[str, Path]:
    """The build's own error matters more than one in fetching."""
    try:
        return submitted.download_side_files()
    except (UsageError, ClusterError) as error:
        tell(f"warning: {error.cause}")
        return {}


def _cancel(submitted: Submitted) -> None:
    tell("Cancelling the build. Interrupt again to leave without waiting.")
    try:
        submitted.cancel()
    except (KeyboardInterrupt, ClusterError):
        tell(
            f"The coordinator has not confirmed that. If the build goes on: orch cancel {submitted.build.id}"
        )
        raise


def report(ended: Ended, json: bool, more: str = "") -> None:
    build = ended.build
    tell(f"{summary.as_text(build)}\n{more}".rstrip())
    if build.failure:
        tell("\n".join(filter(None, [f"error: {build.failure.cause}", ended.cause, build.failure.remedy])))
    if json:
        show_json(summary.as_json(build, ended.artifacts))


def conclude(ended: Ended, json: bool, more: str = "", status: int = 0) -> NoReturn:
    report(ended, json, more)
    raise typer.Exit(status or ended.status)
