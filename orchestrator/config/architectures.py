"""Spells CUDA architectures for a project that ignores CMAKE_CUDA_ARCHITECTURES."""

import re
from dataclasses import replace

from orchestrator.config.layer import ARCHITECTURES, Layer, variable
from orchestrator.config.text import quoted
from orchestrator.errors import UsageError

_EXAMPLE = re.compile(r"8(\.?)0([;, ]+)9\1[0](\+PTX)?")
_NUMBER = re.compile(r"(\d+)(\d[af]?)(-real|-virtual)?")
_USUAL = {"TORCH_CUDA_ARCH_LIST": "8.0;9.0+PTX"}  # for whatever builds with torch.utils.cpp_extension


def spelling(value: object) -> str:
    if not (isinstance(value, str) and _EXAMPLE.fullmatch(example := value.strip().upper())):
        raise ValueError(
            f'{quoted(value)} must show how 80 and 90 are spelled, as "80 90" and "8.0;9.0+PTX" do'
        )
    return example


def spelled(stack: Layer, own_build: bool) -> Layer:
    """A project's own script gets variables, and CMake gets options. One that is set already stays."""
    if not (stated := stack.value_of(ARCHITECTURES)):
        return stack
    numbers = [found for name in stated.split(";") if (found := _NUMBER.fullmatch(name.strip()))]
    is_plain = len(numbers) == len(stated.split(";"))
    taken = {*stack.env, *map(variable, stack.cmake)}
    examples = {**(_USUAL if own_build and is_plain else {}), **stack.cuda_archs_as}
    added = {name: _spell(numbers, example) for name, example in examples.items() if name not in taken}
    if added and not is_plain:
        raise UsageError(
            f"{min(added)} cannot say the CUDA architectures {quoted(stated)}",
            'Name them by number, as in cuda-archs = ["80", "90"].',
        )
    return replace(stack, env={**stack.env, **added}) if own_build else Layer(cmake=added).over(stack)


def _spell(numbers: list[re.Match[str]], example: str) -> str:
    form = _EXAMPLE.fullmatch(example)
    assert form
    dot, separator, ptx = form.groups("")
    unmarked = [each for each in numbers if not each[3]]
    virtual = [each for each in numbers if each[3] == "-virtual"] or unmarked[-1:]
    with_ptx = {each[1] + dot + each[2] for each in virtual}
    names = dict.fromkeys(each[1] + dot + each[2] for each in numbers)
    return separator.join(name + (ptx if name in with_ptx else "") for name in names)
