"""Ninja manifests to a graph, with the meaning that ninja 1.13 gives them."""

import re
from collections.abc import Callable

from orchestrator.ninja import syntax
from orchestrator.ninja.errors import Line, ManifestError, printable
from orchestrator.ninja.model import Graph, Step
from orchestrator.ninja.paths import canonical
from orchestrator.ninja.syntax import Block, Template
from orchestrator.ninja.variables import Budget, Rule, Scope, StepVariables

MAX_NESTING = 64  # files within files
MAX_REREAD = 16 << 20  # characters in files that were read before, each time counting at least ...
_MIN_REREAD = 1 << 10

_VERSION = (1, 13)
_PHONY = Rule("phony", {})
_EMPTY = Template(("",), ())
_RULE_VARIABLES = (
    "command",
    "depfile",
    "deps",
    "description",
    "dyndep",
    "generator",
    "msvc_deps_prefix",
    "pool",
    "restat",
    "rspfile",
    "rspfile_content",
)


def parse(name: str, read: Callable[[str], str]) -> Graph:
    """Read the manifest `name`. `read` gives a file's text or raises OSError."""
    try:
        text = read(name)
    except OSError as error:
        raise ManifestError(_unreadable(name, error), "Configure the project first.") from error
    return _Parser(read).graph(name, text)


class _Paths(dict[str, str]):
    """Every spelling of every path seen, to the one shared copy of its canonical form."""

    def __missing__(self, spelling: str) -> str:
        path = canonical(spelling)
        path = self[spelling] = spelling if path == spelling else self[path]
        return path


class _Parser:
    def __init__(self, read: Callable[[str], str]) -> None:
        self._read = read
        self._steps: list[Step] = []
        self._producers: dict[str, Step] = {}
        self._paths = _Paths()
        self._pools = {"console": 1}
        self._defaults: list[str] = []
        self._first_users: dict[Rule, StepVariables] = {}
        # Generators repeat the same long flags under every step: parse and keep such a line once.
        self._literal_bindings: dict[str, tuple[str, str]] = {}
        self._open_files: list[str] = []
        self._seen_files: set[str] = set()
        self._reread = 0

    def graph(self, name: str, text: str) -> Graph:
        self._file(name, text, Scope(Budget(), rules={"phony": _PHONY}))
        # Expansion is lazy, but a broken rule should stop a build before it starts.
        for rule, variables in self._first_users.items():
            for variable in rule.bindings:
                variables.final(variable)
        return Graph(self._steps, self._producers, self._paths, self._pools, self._defaults)

    def _file(self, name: str, text: str, scope: Scope) -> None:
        path = canonical(name)
        if path not in self._seen_files:
            self._seen_files.add(path)
            scope.budget.allow_for(text)
        self._open_files.append(path)
        for line, block in syntax.statements(name, text):
            word, start = syntax.keyword(line)
            if word == "build":
                self._build(line, start, block, scope)
            elif word == "rule":
                self._rule(line, start, block, scope)
            elif word == "pool":
                self._pool(line, start, block, scope)
            elif block:
                raise Line(name, *block[0]).error(0, "unexpected indent")
            elif word == "default":
                self._default(line, start, scope)
            elif word == "include":
                self._include(line, start, scope, scope)
            elif word == "subninja":
                self._include(line, start, scope, Scope(scope.budget, scope))
            else:
                self._variable(line, scope)
        self._open_files.pop()

    def _variable(self, line: Line, scope: Scope) -> None:
        name, value = _evaluate(line, scope)
        if name == "ninja_required_version" and syntax.version(value) > _VERSION:
            raise line.error(
                0,
                f"the manifest needs ninja {value}, and Orch reads up to {_VERSION[0]}.{_VERSION[1]}",
                "Generate it for an older ninja.",
            )
        scope.variables[name] = value

    def _rule(self, line: Line, start: int, block: Block, scope: Scope) -> None:
        name = _declared_name(line, start, "rule")
        if name in scope.rules:
            raise line.error(start, f"duplicate rule '{name}'")
        # Ninja gives every rule these two, so they hide a file's variables of the same name.
        bindings = {"rspfile": _EMPTY, "rspfile_content": _EMPTY}
        for number, text in block:
            inner = Line(line.file, number, text)
            variable, offset = syntax.binding(inner)
            if variable not in _RULE_VARIABLES:
                raise inner.error(
                    text.index(variable),
                    f"unexpected variable '{variable}'",
                    f"A rule can set {', '.join(_RULE_VARIABLES)}.",
                )
            bindings[variable] = syntax.template(inner, offset, len(text))
        if (bindings["rspfile"] == _EMPTY) != (bindings["rspfile_content"] == _EMPTY):
            raise line.error(start, f"rule '{name}' needs both rspfile and rspfile_content, or neither")
        if bindings.get("command", _EMPTY) == _EMPTY:
            raise line.error(start, f"rule '{name}' has no command")
        scope.rules[name] = Rule(name, bindings)

    def _pool(self, line: Line, start: int, block: Block, scope: Scope) -> None:
        name = _declared_name(line, start, "pool")
        if name in self._pools:
            raise line.error(start, f"duplicate pool '{name}'")
        if not block:
            raise line.error(start, f"pool '{name}' has no depth")
        for number, text in block:
            inner = Line(line.file, number, text)
            variable, value = _evaluate(inner, scope)
            if variable != "depth":
                raise inner.error(text.index(variable), f"unexpected variable '{variable}'")
            if not re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", value, re.ASCII):
                raise inner.error(syntax.binding(inner)[1], "invalid pool depth", "Give a number from 0 up.")
            self._pools[name] = int(value)

    def _default(self, line: Line, start: int, scope: Scope) -> None:
        targets = syntax.path_list(line, start)
        if not targets:
            raise line.error(start, "expected a target")
        for offset, template in targets:
            path = canonical(_path(template, line, offset, scope, {}))
            if path not in self._paths:
                raise line.error(offset, f"unknown target '{path}'", "Put `default` after the target's step.")
            self._defaults.append(path)

    def _include(self, line: Line, start: int, scope: Scope, inner_scope: Scope) -> None:
        names = syntax.path_list(line, start)
        if len(names) != 1:
            raise line.error(names[1][0] if names else start, "expected one file name")
        name = _path(names[0][1], line, start, scope, {})
        path = canonical(name)
        if path in self._open_files:
            loop = [*self._open_files[self._open_files.index(path) :], path]
            raise line.error(start, f"include loop: {' -> '.join(loop)}")
        if len(self._open_files) == MAX_NESTING:
            raise line.error(start, f"files are nested more than {MAX_NESTING} deep")
        try:
            text = self._read(name)
        except OSError as error:
            raise line.error(start, _unreadable(name, error)) from error
        if path in self._seen_files:
            self._reread += max(len(text), _MIN_REREAD)
            if self._reread > MAX_REREAD:
                raise line.error(
                    start, f"files included repeatedly add up to more than {MAX_REREAD >> 20} MiB"
                )
        self._file(name, text, inner_scope)

    def _build(self, line: Line, start: int, block: Block, scope: Scope) -> None:
        header = syntax.header(line, start)
        rule = scope.rule(header[syntax.RULE])
        if rule is None:
            raise line.error(
                header.start(syntax.RULE),
                f"unknown rule '{header[syntax.RULE]}'",
                "Declare the rule before the step that uses it.",
            )
        own = self._own_bindings(line.file, block, scope)
        paths = self._header_paths
        explicit_outputs = paths(line, header, syntax.OUTPUTS, scope, own)
        outputs = explicit_outputs + paths(line, header, syntax.IMPLICIT_OUTPUTS, scope, own)
        explicit = paths(line, header, syntax.INPUTS, scope, own)
        implicit = paths(line, header, syntax.IMPLICIT_INPUTS, scope, own)
        order_only = paths(line, header, syntax.ORDER_ONLY, scope, own)
        validations = paths(line, header, syntax.VALIDATIONS, scope, own)
        if not outputs:
            raise line.error(start, "expected an output")
        phony = rule is _PHONY
        if phony and len(outputs) == len(explicit_outputs) == 1 and not implicit:
            # Old CMake made phony steps need themselves, and ninja forgives exactly this form.
            explicit = tuple(path for path in explicit if path != outputs[0])
            order_only = tuple(path for path in order_only if path != outputs[0])
        inputs = explicit + implicit

        variables = StepVariables(line, own, rule, scope, explicit, explicit_outputs)
        pool = variables.current("pool")
        if pool and pool not in self._pools:
            raise line.error(
                start, f"unknown pool '{pool}'", "Declare the pool before the step that uses it."
            )
        dyndep = variables.current("dyndep")
        if dyndep and (dyndep := canonical(dyndep)) not in inputs + order_only:
            raise line.error(start, f"the dyndep file '{dyndep}' is not an input of this step")

        index = len(self._steps)
        step = Step(
            index, rule.name, outputs, inputs, order_only, validations, dyndep, pool, phony, variables
        )
        for path in outputs:
            if path in self._producers:
                raise line.error(
                    max(line.text.find(path, start), start),
                    f"'{path}' is already an output of the step at {self._producers[path].where}",
                    "Let one step write each file, and name it once.",
                )
            self._producers[path] = step
        self._steps.append(step)
        self._first_users.setdefault(rule, variables)

    def _own_bindings(self, file: str, block: Block, scope: Scope) -> dict[str, str]:
        """A step's bindings see the file's variables, not one another."""
        own = {}
        for number, text in block:
            pair = self._literal_bindings.get(text)
            if pair is None:
                pair = _evaluate(Line(file, number, text), scope)
                if "$" not in text:
                    self._literal_bindings[text] = pair
            own[pair[0]] = pair[1]
        return own

    def _header_paths(
        self, line: Line, header: re.Match[str], group: int, scope: Scope, own: dict[str, str]
    ) -> tuple[str, ...]:
        text = header[group]
        if not text:
            return ()
        if "$" not in text:
            return tuple(map(self._paths.__getitem__, filter(None, text.split(" "))))
        templates = syntax.paths(line, *header.span(group))
        return tuple(self._paths[_path(template, line, offset, scope, own)] for offset, template in templates)


def _evaluate(line: Line, scope: Scope) -> tuple[str, str]:
    name, offset = syntax.binding(line)
    if "$" not in line.text:
        return name, line.text[offset:]
    return name, scope.expand(syntax.template(line, offset, len(line.text)), line, offset)


def _path(template: Template, line: Line, offset: int, scope: Scope, own: dict[str, str]) -> str:
    path = scope.expand(template, line, offset, own)
    if not path:
        raise line.error(offset, "this path expands to nothing")
    return path


def _declared_name(line: Line, start: int, kind: str) -> str:
    word = syntax.WORD.match(line.text, start)
    if word is None:
        raise line.error(start, f"expected a {kind} name")
    syntax.expect_end(line, word.end())
    return word[1]


def _unreadable(name: str, error: OSError) -> str:
    return printable(f"cannot read '{name}': {error.strerror or error}")
