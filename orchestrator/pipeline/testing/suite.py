"""How tests depend on one another: by fixtures, `DEPENDS` and resource locks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from orchestrator.errors import OrchError
from orchestrator.pipeline.testing.ctest import Case
from orchestrator.rules.manifest import upstream


class Suite:
    """Tests are known by their numbers."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.cases = cases
        self._having: dict[tuple[str, str], list[int]] = defaultdict(list)
        for number, case in enumerate(cases):
            self._having["NAME", case.name].append(number)
            for kind in ("FIXTURES_SETUP", "FIXTURES_CLEANUP", "FIXTURES_REQUIRED"):
                for fixture in case.listed(kind):
                    self._having[kind, fixture].append(number)
        numbers = range(len(cases))
        self.setups = [self._related(each, "FIXTURES_REQUIRED", "FIXTURES_SETUP") for each in numbers]
        after = [{*self._related(each, "DEPENDS", "NAME"), *self.setups[each]} for each in numbers]
        # CTest has a clean-up depend on the fixture's tests. It only has to wait for them.
        self._relies_on = [
            sorted(after[each].difference(self._related(each, "FIXTURES_CLEANUP", "FIXTURES_REQUIRED")))
            for each in numbers
        ]
        self.groups = _connected(after)  # of those that may share files and processes
        self.waits_for = self._with_locks(after)

    def relied_on(self, test: int) -> list[int]:
        """Those whose files it may use, at any remove."""
        return sorted(upstream(self._relies_on, {}, test)) if self._relies_on[test] else []

    def to_run_with(self, tests: Iterable[int]) -> set[int]:
        found, pending = set[int](), list(tests)
        while pending:
            if (test := pending.pop()) not in found:
                found.add(test)
                pending += self._relies_on[test]
                for kind in ("FIXTURES_SETUP", "FIXTURES_REQUIRED"):
                    pending += self._related(test, kind, "FIXTURES_CLEANUP")
        return found

    def _related(self, test: int, own: str, others: str) -> list[int]:
        names = self.cases[test].listed(own)
        return [each for name in names for each in self._having.get((others, name), ()) if each != test]

    def _with_locks(self, after: Sequence[set[int]]) -> list[tuple[int, ...]]:
        """Each test waits for the last holder of its locks, on whatever machine."""
        try:
            order = list(TopologicalSorter(dict(enumerate(after))).static_order())
        except CycleError as error:
            names = " -> ".join(self.cases[each].name for each in error.args[1])
            raise OrchError(
                f"tests depend on each other: {names}", "Mend their DEPENDS or fixtures."
            ) from None
        holders: dict[str, int] = {}
        waits = list(map(set, after))
        for test in order:
            locks = self.cases[test].listed("RESOURCE_LOCK")
            waits[test].update(holders[lock] for lock in locks if lock in holders)
            holders.update(dict.fromkeys(locks, test))
        return [tuple(sorted(each)) for each in waits]


def _connected(after: Sequence[set[int]]) -> list[list[int]]:
    """Each test's group. Its members have the very same list."""
    groups = [[each] for each in range(len(after))]
    for test, others in enumerate(after):
        for other in others:
            large, small = sorted((groups[test], groups[other]), key=len, reverse=True)
            if large is not small:
                large += small
                for each in small:
                    groups[each] = large
    return groups
