"""A graph of steps, as the dispatcher drives it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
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
    def failed(self, step: int, final: bool) -> None:
        """The step's last attempt or check failed, and it will or will not be retried."""

    def forecast(self, seconds: float) -> None:
        """The graph will take about this much longer."""

    def stranded(self, step: int, patience: float) -> OrchError:
        """No present worker can take the step. It waits `patience` seconds, and then this error ends it."""


# Its other arguments say whether to keep going after a failure, and which attempt waits for the graph.
RunGraph = Callable[[Work, bool, int | None], Awaitable[bool]]
