"""Scopes, rules, and the expansion of variables within limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.ninja.errors import Line
from orchestrator.ninja.paths import quoted
from orchestrator.ninja.syntax import Template

MAX_VALUE = 32 << 20  # characters in one expanded value
MAX_TOTAL = 256 << 20  # characters in all of them, and on top of that ...
MAX_GROWTH = 200  # ... this many for each character of the manifest
_HOLE_COST = 32  # an empty variable takes no memory, but it takes time

_PATH_LISTS = frozenset({"in", "in_newline", "out"})
_UNQUOTED = frozenset({"depfile", "dyndep", "rspfile"})


class Budget:
    """What expansion may still produce. Thirty lines that each double a variable would fill the memory."""

    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = MAX_TOTAL

    def allow_for(self, manifest: str) -> None:
        self._left += MAX_GROWTH * len(manifest)

    def fill(self, template: Template, values: Sequence[str], line: Line, offset: int) -> str:
        size = sum(map(len, values))
        if size > MAX_VALUE:
            raise line.error(offset, f"a value expands to more than {MAX_VALUE >> 20} MiB")
        if size > self._left:
            limit = f"{MAX_TOTAL >> 20} MiB plus {MAX_GROWTH} times the manifest's size"
            raise line.error(offset, f"the variables expand to more than {limit}")
        text = template.fill(values)
        self._left -= len(text) + _HOLE_COST * len(values)
        return text


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    name: str
    bindings: Mapping[str, Template]


@dataclass(frozen=True, slots=True, eq=False)
class Scope:
    """The variables and rules of a file, and of those that it includes."""

    budget: Budget
    parent: "Scope | None" = None
    variables: dict[str, str] = field(default_factory=dict)
    rules: dict[str, Rule] = field(default_factory=dict)

    def variable(self, name: str) -> str:
        value = self.variables.get(name)
        if value is None:
            return self.parent.variable(name) if self.parent else ""
        return value

    def rule(self, name: str) -> Rule | None:
        return self.rules.get(name) or (self.parent.rule(name) if self.parent else None)

    def expand(self, template: Template, line: Line, offset: int, own: Mapping[str, str] = {}) -> str:
        if not template.names:
            return template.parts[0]
        values = [own[name] if name in own else self.variable(name) for name in template.names]
        return self.budget.fill(template, values, line, offset)


class StepVariables:
    """A step's view of the variables: its own, then its rule's, then its file's."""

    __slots__ = ("_expanded", "_inputs", "_outputs", "_own", "_rule", "_scope", "line")

    def __init__(
        self,
        line: Line,
        own: Mapping[str, str],
        rule: Rule,
        scope: Scope,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
    ) -> None:
        self.line = line
        # In Ninja a step with no bindings has its file's in their place, ahead of the rule's.
        self._own = own or scope.variables
        self._rule = rule.bindings
        self._scope = scope
        self._inputs = inputs
        self._outputs = outputs
        self._expanded: dict[str, str] = {}

    def final(self, name: str) -> str:
        """The value once the whole manifest is read; a later line may still set a file's variable."""
        value = self._expanded.get(name)
        if value is None:
            value = self._expanded[name] = self.current(name)
        return value

    def current(self, name: str) -> str:
        if name in self._own:
            return self._own[name]
        if name in self._rule:
            return self._expand((name,), {})
        return self._scope.variable(name)

    def _expand(self, trail: tuple[str, ...], known: dict[str, str]) -> str:
        """The rule's binding `trail[-1]`, as needed by `trail[0]`. Rules have at most eleven bindings."""
        template = self._rule[trail[-1]]
        own = self._own
        values = []
        for name in template.names:
            if name in known:
                value = known[name]
            elif name in _PATH_LISTS:
                paths = self._outputs if name == "out" else self._inputs
                separator = "\n" if name == "in_newline" else " "
                value = known[name] = separator.join(paths if trail[0] in _UNQUOTED else map(quoted, paths))
            elif name in own:
                value = own[name]
            elif name not in self._rule:
                value = self._scope.variable(name)
            elif name in trail:
                cycle = " -> ".join((*trail[trail.index(name) :], name))
                raise self.line.error(0, f"cycle in the variables of this step's rule: {cycle}")
            else:
                value = known[name] = self._expand((*trail, name), known)
            values.append(value)
        return self._scope.budget.fill(template, values, self.line, 0)
