"""Dyndep files: the inputs and outputs that a step turns out to have (C++20 and Fortran modules)."""

from dataclasses import dataclass

from orchestrator.ninja import syntax
from orchestrator.ninja.errors import Line
from orchestrator.ninja.paths import canonical

_NEEDS_VERSION = "expected 'ninja_dyndep_version = 1'"


@dataclass(frozen=True)
class Discovered:
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]


def parse_dyndep(name: str, text: str) -> dict[str, Discovered]:
    """What the file `name` adds to each step, by the step's canonical output."""
    statements = syntax.statements(name, text)
    _check_version(*next(statements, (Line(name, 1, ""), [])))
    found: dict[str, Discovered] = {}
    for line, block in statements:
        word, start = syntax.keyword(line)
        if word != "build":
            raise line.error(0, "expected 'build'")
        header = syntax.header(line, start)
        if header[syntax.RULE] != "dyndep":
            raise line.error(header.start(syntax.RULE), "expected the rule 'dyndep'")
        for group in (syntax.INPUTS, syntax.ORDER_ONLY, syntax.VALIDATIONS):
            if _paths(line, *header.span(group)):
                raise line.error(header.start(group), "a dyndep file adds only implicit inputs")
        outputs = _paths(line, *header.span(syntax.OUTPUTS))
        if len(outputs) != 1:
            raise line.error(start, "expected exactly one explicit output")
        if outputs[0] in found:
            raise line.error(start, f"a second statement for '{outputs[0]}'")
        found[outputs[0]] = Discovered(
            outputs=_paths(line, *header.span(syntax.IMPLICIT_OUTPUTS)),
            inputs=_paths(line, *header.span(syntax.IMPLICIT_INPUTS)),
        )
        _check_block(name, block)
    return found


def _check_version(line: Line, block: syntax.Block) -> None:
    if not line.text or syntax.keyword(line)[0] != "ninja_dyndep_version":
        raise line.error(0, _NEEDS_VERSION)
    if syntax.version(_binding(line)[1]) != (1, 0):
        raise line.error(syntax.binding(line)[1], _NEEDS_VERSION)
    if block:
        raise Line(line.file, *block[0]).error(0, "unexpected indent")


def _check_block(file: str, block: syntax.Block) -> None:
    """`restat` changes nothing, since Orch always compares content."""
    for position, (number, text) in enumerate(block):
        line = Line(file, number, text)
        name, _ = _binding(line)
        if position or name != "restat":
            raise line.error(text.index(name), "a dyndep statement sets only 'restat', once")


def _binding(line: Line) -> tuple[str, str]:
    name, offset = syntax.binding(line)
    return name, _literal(syntax.template(line, offset, len(line.text)))


def _paths(line: Line, start: int, end: int) -> tuple[str, ...]:
    paths = []
    for offset, template in syntax.paths(line, start, end):
        if not (path := _literal(template)):
            raise line.error(offset, "this path expands to nothing")
        paths.append(canonical(path))
    return tuple(paths)


def _literal(template: syntax.Template) -> str:
    """A dyndep file cannot set variables, so each is empty."""
    return "".join(template.parts[::2])
