"""The ops in pure Python. Python itself evaluates each formula; no code is shared with the generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FUNCTIONS = {name: getattr(math, name) for name in ("cos", "exp", "log", "sin", "sqrt", "tanh")}


@dataclass(frozen=True)
class Op:
    arity: int
    formula: Callable[..., float]
    variant: int = 0

    def __call__(self, x: float, *rest: float) -> float:
        return self.formula(x + self.variant / 256, *rest) + self.variant


def ops(count: int) -> dict[str, Op]:
    """The listed ops, then their variants in turn, `count` in all."""
    listed = {}
    for line in Path(__file__).with_name("ops.txt").read_text("utf-8").splitlines():
        head, _, formula = line.partition("#")[0].partition("=")
        if formula:
            name, arguments = head.strip().removesuffix(")").split("(")
            listed[name] = Op(arguments.count(",") + 1, eval(f"lambda {arguments}: {formula}", FUNCTIONS))
    variants = [
        (f"{name}_v{variant}", Op(op.arity, op.formula, variant))
        for variant in range(1, count // len(listed) + 1)
        for name, op in listed.items()
    ]
    return listed | dict(variants[: count - len(listed)])


def matmul(a: list[list[float]], b: list[list[float]]) -> list[list[float]]:
    columns = list(zip(*b, strict=True))
    return [[math.fsum(p * q for p, q in zip(row, column, strict=True)) for column in columns] for row in a]
