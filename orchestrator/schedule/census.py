"""Counts what waits and what runs, for metrics and for a build's status."""

from collections import Counter
from collections.abc import Mapping

from orchestrator.schedule.placement import Placement
from orchestrator.schedule.protocol import Need
from orchestrator.schedule.state import Attempt, Graph


class Census:
    def __init__(
        self,
        placement: Placement,
        graphs: Mapping[int, Graph],
        attempts: Mapping[int, Attempt],
        staged: Mapping[int, Attempt],
    ) -> None:
        self._placement = placement
        self._graphs = graphs
        self._attempts = attempts
        self._staged = staged

    def steps(self) -> tuple[Counter[Need], Counter[Need]]:
        """The steps that wait for a place, and the attempts that have one."""
        queued: Counter[Need] = Counter()
        for graph in self._graphs.values():
            for kind, queue in graph.queues.items():
                queued[kind.need] += 0 if graph.stopping else len(queue)
        holding = (attempt for attempt in self._attempts.values() if not attempt.nested)
        return queued, Counter(attempt.graph.steps[attempt.step].run.need for attempt in holding)

    def wanted_slots(self) -> Counter[Need]:
        """That the waiting and the placed steps would hold if all ran now."""
        wanted: Counter[Need] = Counter()
        for graph in self._graphs.values():
            for kind, queue in graph.queues.items() if not graph.stopping else ():
                wanted[kind.need] += len(queue) * kind.slots
        for attempt in self._attempts.values():
            wanted[attempt.graph.steps[attempt.step].run.need] += 0 if attempt.nested else attempt.share.slots
        return wanted

    def holders(self, need: Need | None = None) -> Counter[tuple[str, str]]:
        """How many attempts each user and build has, on the hosts that serve a need or on all."""
        hosts = {place.host for place in self._placement.places.values() if not need or need in place.serves}
        held = (each for each in self._attempts.values() if not each.nested and each.place.host in hosts)
        return Counter((each.graph.spec.user, each.graph.spec.build) for each in held)

    def blocked_on(self, key: int) -> Need | None:
        """What the graph's steps wait for, if none of them runs."""
        graph = self._graphs.get(key)
        staged = [each for each in self._staged.values() if each.graph is graph]
        if not graph or graph.running > len(staged) or graph.stopping:
            return None
        if staged:
            return graph.steps[staged[0].step].run.need
        return next((kind.need for kind, queue in graph.queues.items() if queue), None)
