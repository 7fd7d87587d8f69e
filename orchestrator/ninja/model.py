"""The graph of a build: steps, and the files that join them."""

import difflib
import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from orchestrator.errors import UsageError
from orchestrator.ninja.errors import ManifestError, printable
from orchestrator.ninja.paths import canonical
from orchestrator.ninja.variables import StepVariables

_CYCLE_SHOWN = 20
_UNSEEN, _OPEN, _DONE = range(3)


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One `build` statement. Paths are canonical; a string that is not set is empty.

    Strings expand on first use, which raises ManifestError past the limits in `variables`.
    """

    index: int
    rule: str
    outputs: tuple[str, ...]  # explicit, then implicit
    inputs: tuple[str, ...]  # explicit, then implicit
    order_only: tuple[str, ...]
    validations: tuple[str, ...]
    dyndep: str
    pool: str
    phony: bool
    _variables: StepVariables = field(repr=False)

    @property
    def command(self) -> str:
        return "" if self.phony else self._variables.final("command")

    @property
    def depfile(self) -> str:
        return self._variables.final("depfile")

    @property
    def rspfile(self) -> str:
        return self._variables.final("rspfile")

    @property
    def rspfile_content(self) -> str:
        return self._variables.final("rspfile_content")

    @property
    def is_generator(self) -> bool:
        """In Ninja's sense: it serves to write the manifest."""
        return bool(self._variables.final("generator"))

    @property
    def where(self) -> str:
        return self._variables.line.where


class Graph:
    """What `parser.parse` makes of a manifest."""

    __slots__ = ("_paths", "_producers", "defaults", "pools", "steps")

    def __init__(
        self,
        steps: Sequence[Step],
        producers: Mapping[str, Step],
        paths: Collection[str],
        pools: Mapping[str, int],
        defaults: Sequence[str],
    ) -> None:
        self._producers = producers
        self._paths = paths
        self.steps: Sequence[Step] = tuple(steps)
        self.pools: Mapping[str, int] = MappingProxyType(pools)
        self.defaults: tuple[str, ...] = tuple(defaults) or self._roots()

    def producer(self, path: str) -> Step | None:
        return self._producers.get(path)

    def needs(self, step: Step) -> tuple[int, ...]:
        """The indices of the steps that write this one's inputs, order-only ones too."""
        return tuple({needed.index: None for needed in self._needed(step)})

    def closure(self, targets: Iterable[str]) -> list[Step]:
        """The steps behind `targets`, each after those that it needs. Validations come last."""
        wanted = [self._known(target) for target in targets]
        state = bytearray(len(self.steps))
        order: list[Step] = []
        for path in wanted:  # grows as validations turn up
            root = self._producers.get(path)
            if root is None or state[root.index] == _DONE:
                continue
            state[root.index] = _OPEN
            stack = [(root, self._needed(root))]
            while stack:
                step, remaining = stack[-1]
                for needed in remaining:
                    if state[needed.index] == _UNSEEN:
                        state[needed.index] = _OPEN
                        stack.append((needed, self._needed(needed)))
                        break
                    if state[needed.index] == _OPEN:
                        trail = [entry[0] for entry in stack]
                        raise self._cycle(trail[trail.index(needed) :])
                else:
                    stack.pop()
                    state[step.index] = _DONE
                    order.append(step)
                    wanted += step.validations
        return order

    def _needed(self, step: Step) -> Iterator[Step]:
        return filter(None, map(self._producers.get, step.inputs + step.order_only))

    def _roots(self) -> tuple[str, ...]:
        used = {path for step in self.steps for path in step.inputs + step.order_only}
        # No root at all means a cycle: name every output, and `closure` reports it.
        return tuple(path for path in self._producers if path not in used) or tuple(self._producers)

    def _known(self, target: str) -> str:
        path = canonical(target)
        if path in self._paths:
            return path
        nearest = _nearest(path, self._producers)
        raise UsageError(
            printable(f"unknown target '{target}'"),
            "The manifest has no targets." if nearest is None else printable(f"Did you mean '{nearest}'?"),
        )

    def _cycle(self, steps: list[Step]) -> ManifestError:
        """`steps` each need the next, and the last needs the first."""
        paths = [
            next(path for path in user.inputs + user.order_only if self._producers.get(path) is step)
            for user, step in zip([steps[-1], *steps], steps[:_CYCLE_SHOWN], strict=False)
        ]
        if len(steps) > _CYCLE_SHOWN:
            paths.append(f"({len(steps) - _CYCLE_SHOWN} more)")
        return steps[0]._variables.line.error(
            0,
            f"dependency cycle: {' -> '.join([*paths, paths[0]])}",
            f"Remove one of these dependencies. The last is at {steps[-1].where}.",
        )


def _nearest(name: str, candidates: Iterable[str]) -> str | None:
    name = name[-200:]
    pairs = {name[i : i + 2] for i in range(len(name))}
    # difflib takes seconds over a large graph, so shared letter pairs draw up a shortlist.
    shortlist = heapq.nlargest(
        50, candidates, key=lambda path: sum(map(path.__contains__, pairs)) / (len(path) + len(name))
    )
    return next(iter(difflib.get_close_matches(name, shortlist, n=1, cutoff=0)), None)
