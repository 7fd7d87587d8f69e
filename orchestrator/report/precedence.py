"""One graph over all of a build's attempts: its critical path, and its time on other workers."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import NamedTuple

from orchestrator.observe.profile import Pass, Profile, Vertex
from orchestrator.report.timeline import Span
from orchestrator.schedule.protocol import Need, Node, Place, Run
from orchestrator.schedule.simulation import simulate


@dataclass
class _Task:
    needs: list[int] = field(default_factory=list)
    span: Span | None = None  # None: it only joins others
    vertex: Vertex | None = None


class _Unit(NamedTuple):
    """A pass over a graph, or an attempt that no pass holds."""

    start: float
    end: float
    first: int
    last: int


class Precedence:
    def __init__(self, spans: Sequence[Span], profile: Profile) -> None:
        self._tasks: list[_Task] = []
        self._unplaced = {span.attempt.id: span for span in spans}
        self._places = list(profile.places.values())
        self._pools: dict[str, int] = {}
        self._passes: dict[str, list[Pass]] = defaultdict(list)  # by parent
        for each in profile.passes:
            self._passes[each.parent].append(each)
            self._pools |= each.pools
        units = self._units_under("")
        for span in self._unplaced.values():  # from before a restart, or of a build that has not ended
            task = self._add([], span)
            units.append(_Unit(span.start, span.end, task, task))
        self._in_turn(units, self._add([]))

    def critical_path(self) -> list[Span]:
        """The longest chain of attempts that each needed the one before."""
        tasks, ends = self._tasks, [0.0] * len(self._tasks)
        for index in TopologicalSorter(
            {index: task.needs for index, task in enumerate(tasks)}
        ).static_order():
            span = tasks[index].span
            ends[index] = max(map(ends.__getitem__, tasks[index].needs), default=0) + (
                span.seconds if span else 0
            )
        path, options = [], list(range(len(tasks)))
        while options:
            task = tasks[max(options, key=ends.__getitem__)]
            path += [task.span] if task.span else []
            options = task.needs
        return path[::-1]

    def seconds_with(self, copies: int) -> float:
        """Simulated, with so many of each worker. Infinite if the workers are not known."""
        workers = [place for place in self._places if Need.COORDINATOR not in place.serves]
        more = [_copy(place, number) for place in workers for number in range(1, copies)]
        nodes = [
            Node(
                tuple(task.needs),
                (),
                task.span.seconds if task.span else 0,
                task.vertex.pool if task.vertex else "",
            )
            for task in self._tasks
        ]
        runs = [
            (_run_of(task.span, task.vertex), task.span.seconds) if task.span else None
            for task in self._tasks
        ]
        # A staged job would count as running here.
        places = [replace(place, stages=False) for place in (*self._places, *more)]
        return simulate(nodes, runs, self._pools, places)

    def _add(self, needs: Iterable[int], span: Span | None = None, vertex: Vertex | None = None) -> int:
        self._tasks.append(_Task(list(needs), span, vertex))
        return len(self._tasks) - 1

    def _units_under(self, parent: str) -> list[_Unit]:
        units = []
        for each in self._passes.get(parent, ()):
            first, spans = self._add([]), []
            entries = [self._add([first]) for _ in each.vertices]
            exits = list(entries)
            for index, vertex in enumerate(each.vertices):
                for span in filter(None, (self._unplaced.pop(id, None) for id in vertex.attempts)):
                    spans.append(span)
                    own = self._add([exits[index]], span, vertex)
                    exits[index] = self._in_turn(self._units_under(span.attempt.id), own)
            for entry, vertex in zip(entries, each.vertices, strict=True):
                self._tasks[entry].needs += (exits[need] for need in vertex.needs)
            if spans:
                times = min(span.start for span in spans), max(span.end for span in spans)
                units.append(_Unit(*times, first, self._add(exits)))
        return units

    def _in_turn(self, units: Sequence[_Unit], after: int) -> int:
        """Each follows those that had ended when it began. Returns the task that follows them all."""
        by_end, joins = sorted(units, key=lambda unit: unit.end), [after]
        for unit in by_end:
            joins.append(self._add([joins[-1], unit.last]))
        ends = [unit.end for unit in by_end]
        for position, unit in enumerate(by_end):
            self._tasks[unit.first].needs.append(joins[bisect(ends, unit.start, hi=position)])
        return joins[-1]


def _copy(place: Place, number: int) -> Place:
    return replace(place, name=f"{place.name} {number}", host=f"{place.host} {number}")


def _run_of(span: Span, vertex: Vertex | None) -> Run:
    need = Need[vertex.need] if vertex else Need.COMPILER if span.attempt.worker else Need.COORDINATOR
    return Run(need, slots=vertex.slots if vertex else 1, memory=span.attempt.reserved)
