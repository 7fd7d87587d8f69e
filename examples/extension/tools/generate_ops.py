"""Turns the op list into two sources an op: its CPU kernel, and its lowering to the IR."""

import argparse
import ast
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

LINE = re.compile(r"([a-z][a-z0-9_]*)\((x|x, *y)\) *= *(.+)")
# The module's own functions, and the names of derived ops.
RESERVED = re.compile(r"version|configured_op_count|built_with_cuda|has_device|matmul|total|.*_v\d+")
# ir::Program holds 64 instructions: two are the arguments, and a derived op adds four.
MAX_INSTRUCTIONS = 58
MAX_LINE = 500

OPERATORS = {ast.Add: ("+", "Add"), ast.Sub: ("-", "Sub"), ast.Mult: ("*", "Mul"), ast.Div: ("/", "Div")}
# Compiler builtins, since <cmath> would take longer to compile than the rest of a source.
FUNCTIONS = {
    **{(name, 1): f"__builtin_{name}" for name in ("cos", "exp", "log", "sin", "sqrt", "tanh")},
    ("abs", 1): "__builtin_fabs",
    ("max", 2): "__builtin_fmax",
    ("min", 2): "__builtin_fmin",
}

OP_SOURCE = """\
// Generated from ops.txt.
#include "tensorops/ops.h"

namespace tensorops {{
{declaration}
double scalar_{name}(double x, double y) {{ return {body}; }}

void kernel_{name}(const double* x, const double* y, double* out, Size count) {{
  for (Size i = 0; i < count; ++i) out[i] = scalar_{name}(x[i], y[i]);
}}

}}  // namespace tensorops
"""

DIALECT_SOURCE = """\
// Generated from ops.txt.
#include "tensorops/ir.h"

namespace tensorops::ir {{
{declaration}
Value lower_{name}(Program& p, Value x, Value y) {{ return {body}; }}

static const Registration registration("{name}", lower_{name});

}}  // namespace tensorops::ir
"""


@dataclass(frozen=True)
class Op:
    name: str
    arity: int
    scalar: str
    lowering: str
    base: str | None = None


def translate(node: ast.expr, arguments: tuple[str, ...]) -> tuple[str, str]:
    """Two C++ expressions: one computes the formula, the other emits its IR."""
    match node:
        case ast.Name(name) if name in arguments:
            return name, name
        case ast.Constant(int() | float() as number) if number <= sys.float_info.max:
            return repr(float(number)), f"p.constant({float(number)!r})"
        case ast.UnaryOp(ast.USub(), operand):
            scalar, lowering = translate(operand, arguments)
            return f"(-{scalar})", f"p.emit(Code::Neg, {lowering})"
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            symbol, code = OPERATORS[type(operator)]
            (a, lower_a), (b, lower_b) = translate(left, arguments), translate(right, arguments)
            return f"({a} {symbol} {b})", f"p.emit(Code::{code}, {lower_a}, {lower_b})"
        case ast.Call(ast.Name(name), operands, []) if (name, len(operands)) in FUNCTIONS:
            scalars, lowerings = zip(*(translate(operand, arguments) for operand in operands), strict=True)
            return (
                f"{FUNCTIONS[name, len(operands)]}({', '.join(scalars)})",
                f"p.emit(Code::{name.title()}, {', '.join(lowerings)})",
            )
    raise ValueError(f"a formula cannot hold `{ast.unparse(node)}`")


def parse_op(line: str) -> Op:
    match = LINE.fullmatch(line)
    if not match or len(line) > MAX_LINE:
        raise ValueError(f"write `name(x) = formula` or `name(x, y) = formula`, in {MAX_LINE} characters")
    name, signature, formula = match.groups()
    arguments = ("x",) if signature == "x" else ("x", "y")
    scalar, lowering = translate(ast.parse(formula, mode="eval").body, arguments)
    if lowering.count("p.emit") + lowering.count("p.constant") > MAX_INSTRUCTIONS:
        raise ValueError(f"shorten the formula to {MAX_INSTRUCTIONS} operations and numbers")
    return Op(name, len(arguments), scalar, lowering)


def read_ops(path: Path) -> list[Op]:
    ops: dict[str, Op] = {}
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        try:
            op = parse_op(text)
        except (SyntaxError, ValueError) as error:
            sys.exit(f"{path}:{number}: error: {error.args[0]}")
        if op.name in ops or RESERVED.fullmatch(op.name):
            sys.exit(f"{path}:{number}: error: the name {op.name} is taken; choose another")
        ops[op.name] = op
    if not ops:
        sys.exit(f"{path}: error: there is no op; add one")
    return list(ops.values())


def derive(base: Op, k: int) -> Op:
    """base(x + k/256, y) + k. It calls its base, so its text does not change with the base's formula."""
    shifted = f"p.emit(Code::Add, x, p.constant({k / 256}))"
    return Op(
        f"{base.name}_v{k}",
        base.arity,
        f"scalar_{base.name}(x + {k / 256}, y) + {k}",
        f"p.emit(Code::Add, lower_{base.name}(p, {shifted}, y), p.constant({k}))",
        base.name,
    )


def publish(path: Path, text: str) -> None:
    """Leaves an unchanged file untouched, so that it is not compiled again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(path.name + ".tmp")
    temporary.write_text(text, "utf-8")
    if not path.exists() or path.read_bytes() != temporary.read_bytes():
        shutil.copyfile(temporary, path)
    temporary.unlink()


def write_sources(ops: list[Op], out: Path) -> None:
    publish(out / "op_index.txt", "".join(f"{op.name} {op.arity}\n" for op in ops))
    for op in ops:
        scalar = f"\ndouble scalar_{op.base}(double, double);\n" if op.base else ""
        lowering = f"\nValue lower_{op.base}(Program&, Value, Value);\n" if op.base else ""
        publish(
            out / "ops" / f"{op.name}_op.cc",
            OP_SOURCE.format(name=op.name, declaration=scalar, body=op.scalar),
        )
        publish(
            out / "dialect" / f"{op.name}_ir.cc",
            DIALECT_SOURCE.format(name=op.name, declaration=lowering, body=op.lowering),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op_list", type=Path)
    parser.add_argument("--at-least", type=int, default=0, help="derive ops until there are this many")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--names", action="store_true", help="print the ops' names and write nothing")
    action.add_argument("--out", type=Path, help="the folder for the sources")
    args = parser.parse_args()

    listed = read_ops(args.op_list)
    ops = listed + [
        derive(listed[i % len(listed)], i // len(listed)) for i in range(len(listed), args.at_least)
    ]
    if args.names:
        print(*(op.name for op in ops), sep="\n")
    else:
        write_sources(ops, args.out)


if __name__ == "__main__":
    main()
