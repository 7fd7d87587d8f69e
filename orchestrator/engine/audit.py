"""Builds a share of the cache's hits again, and compares."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.action.model import Result
from orchestrator.observe.recorder import Recorder
from orchestrator.rules.plan import Plan
from orchestrator.store.actions import ActionCache
from orchestrator.store.tree import Entry

_MOST_NAMED = 1000


@dataclass(frozen=True)
class _Suspect:
    key: str
    tier: str
    outputs: Mapping[str, Entry]
    bare: bool
    fresh: Mapping[str, Entry] | None = None  # of a first rebuild that differed


class Auditor:
    def __init__(self, share: float, actions: ActionCache, recorder: Recorder) -> None:
        self._share = share
        self._actions = actions
        self._recorder = recorder
        self._suspects: dict[str, _Suspect] = {}
        self._drawn: set[str] = set()

    def suspects(self, plan: Plan) -> bool:
        """Whether the step must run with no help from either cache."""
        return plan.name in self._suspects

    def draws(self, plan: Plan, key: str, tier: str, outputs: Mapping[str, Entry], bare: bool) -> bool:
        """Whether this hit is to be checked."""
        if self.chooses(plan.name):
            self._suspects[plan.name] = _Suspect(key, tier, outputs, bare)
        return self.suspects(plan)

    def chooses(self, name: str) -> bool:
        """A step is drawn for once in a build, and the first always is."""
        if not self._share or name in self._drawn:
            return False
        self._drawn.add(name)
        return random.random() < self._share or len(self._drawn) == 1

    def wants_again(self, plan: Plan, key: str, result: Result, outputs: Mapping[str, Entry]) -> bool:
        """Takes a success. A difference proves nothing until a second rebuild equals the first."""
        if not (suspect := self._suspects.get(plan.name)):
            return result.cache_hit and self.draws(plan, key, "sccache", outputs, False)
        if outputs == suspect.outputs:
            self._close(plan)
        elif suspect.fresh is None:
            self._suspects[plan.name] = replace(suspect, fresh=outputs)
            return True
        elif outputs != suspect.fresh or _may_vary(plan, result.bare != suspect.bare):
            self._close(plan, "unreproducible")
        else:
            self._evict(plan, outputs, "differs from a fresh one")
        return False

    def failed(self, plan: Plan) -> None:
        if self.suspects(plan):
            self._evict(plan, {}, "came from a step that now fails")

    def evict(self, label: str, key: str, wrong: Sequence[str], why: str) -> None:
        self._actions.evict(key, wrong)
        self._recorder.note(f"Audit: the result for {label} {why}. It is evicted.", True)
        self.count(label, "mismatches")

    def count(self, label: str, verdict: str = "") -> None:
        if audit := self._recorder.audit:
            named = {verdict: (*getattr(audit, verdict), label)[:_MOST_NAMED]} if verdict else {}
            self._recorder.audit = replace(audit, checked=audit.checked + 1, **named)

    def _evict(self, plan: Plan, right: Mapping[str, Entry], why: str) -> None:
        """The rebuild has already replaced sccache's entry."""
        suspect = self._suspects.pop(plan.name)
        wrong = [entry.content for path, entry in suspect.outputs.items() if right.get(path) != entry]
        self.evict(plan.label, suspect.key, wrong, f"in {suspect.tier} {why}")

    def _close(self, plan: Plan, verdict: str = "") -> None:
        del self._suspects[plan.name]
        self.count(plan.label, verdict)


def _may_vary(plan: Plan, other_launcher: bool) -> bool:
    """sccache gives nvcc's temporary files other names, and nvcc's line tables hold each source's mtime."""
    return plan.is_cuda and (other_launcher or bool(plan.compile and plan.compile.has_lines))
