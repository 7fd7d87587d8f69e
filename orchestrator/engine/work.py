"""A graph of steps, as the dispatcher drives it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from orchestrator.errors import OrchError
from orchestrator.schedule.protocol import Nodes, Outcome, Start, Verdict


class Work(Protocol):
    @property
    def nodes(self) -> Nodes: ...
    @property
    def wanted(self) -> Sequence[int]: ...
    @property
    def pools(self) -> Mapping[str, int]: ...
    async def check(self, step: int, /) -> Verdict: ...
    async def attempt(self, start: Start) -> Outcome: ...
    def duplicate(self, attempt: int, worker: str) -> None:
        """The attempt's job should run on that worker too."""

    def failed(self, step: int, final: bool) -> None:
        """The step's last attempt or check failed, and it will or will not be retried."""

    def forecast(self, seconds: float) -> None:
        """The graph will take about this much longer."""

    def stranded(self, step: int, patience: float) -> OrchError:
        """No present worker can take the step. It waits `patience` seconds, and then this error ends it."""


class RunGraph(Protocol):
    async def __call__(
        self, work: Work, keep_going: bool, parent: int | None, beside_parent: bool = False
    ) -> bool:
        """`parent` is the attempt that has asked for the graph."""
