"""Which steps of one graph are wanted, which are ready, and how urgent each is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.schedule.protocol import Nodes


class Readiness:
    def __init__(self, nodes: Nodes, after: float = 0) -> None:
        """`after` is the priority of the step that the graph is a part of."""
        self.after = after
        self._nodes = nodes
        self._blockers: dict[int, int] = {}
        self._dependents: dict[int, list[int]] = {}
        self._settled: set[int] = set()
        self._priority: dict[int, float] = {}
        # The estimates of all that is wanted and has not settled, by pool.
        self.seconds_left: dict[str, float] = defaultdict(float)

    @property
    def complete(self) -> bool:
        return len(self._settled) == len(self._blockers)

    def priority(self, step: int) -> float:
        """The estimated seconds from this step's start to the end of the graph, with unlimited slots."""
        return self._priority[step]

    def want(self, steps: Iterable[int]) -> list[int]:
        """Add steps and all that they need. Returns those of the new ones that are ready."""
        added: list[int] = []
        pending = list(steps)
        while pending:
            step = pending.pop()
            if step not in self._blockers:
                node = self._nodes[step]
                self._blockers[step] = 0
                self._block(step, node.needs)
                added.append(step)
                self.seconds_left[node.pool] += node.seconds
                pending += node.needs + node.validations
        self._rank(added)
        return [step for step in added if not self._blockers[step]]

    def defer(self, step: int, after: Sequence[int]) -> list[int]:
        """Make a ready step wait for more. Returns what is ready as a result, perhaps the step itself."""
        self._block(step, after)
        return self.want(after) + ([] if self._blockers[step] else [step])

    def settle(self, step: int) -> list[int]:
        """Returns the steps that this one was the last to block."""
        self._settled.add(step)
        self.seconds_left[self._nodes[step].pool] -= self._nodes[step].seconds
        ready = []
        for dependent in self._dependents.pop(step, ()):
            self._blockers[dependent] -= 1
            if not self._blockers[dependent]:
                ready.append(dependent)
        return ready

    def _block(self, step: int, needs: Sequence[int]) -> None:
        for need in needs:
            if need not in self._settled:
                self._blockers[step] += 1
                self._dependents.setdefault(need, []).append(step)

    def _rank(self, steps: list[int]) -> None:
        unranked = {
            step: sum(dependent not in self._priority for dependent in self._dependents.get(step, ()))
            for step in steps
        }
        pending = [step for step, count in unranked.items() if not count]
        while pending:
            step = pending.pop()
            tail = max(
                (self._priority[dependent] for dependent in self._dependents.get(step, ())),
                default=self.after,
            )
            self._priority[step] = self._nodes[step].seconds + tail
            for need in self._nodes[step].needs:
                if need in unranked:
                    unranked[need] -= 1
                    if not unranked[need]:
                        pending.append(need)
