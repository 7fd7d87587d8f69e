"""Checks every op on every backend against the reference. Run: python -m tensorops.selftest"""

import math
import sys
from collections.abc import Iterator
from itertools import chain

from . import _C, reference

# More than one CUDA block, and not a whole number of them.
X = [(i - 140) / 20 for i in range(300)]
Y = [3 * math.sin(i) for i in range(300)]
A = [X[i : i + 15] for i in range(0, 300, 15)]
B = [Y[i : i + 20] for i in range(0, 300, 20)]


def compare(label: str, got: list[float], expected: list[float]) -> Iterator[str]:
    for i, (value, wanted) in enumerate(zip(got, expected, strict=True)):
        if not math.isclose(value, wanted, rel_tol=1e-9, abs_tol=1e-9):
            yield f"{label}: element {i} is {value!r}, expected {wanted!r}"
            return


def mismatches(backends: list[str]) -> Iterator[str]:
    ops = reference.ops(_C.configured_op_count())
    built = set(_C.OPS)
    for name in sorted(built - ops.keys()):
        yield f"{name}: in the module, but not in the op list"
    for name, op in ops.items():
        if name not in built:
            yield f"{name}: missing from the module"
            continue
        inputs = [X, Y][: op.arity]
        expected = list(map(op, *inputs))
        for backend in backends:
            yield from compare(f"{name} on {backend}", getattr(_C, name)(*inputs, backend), expected)
    product = list(chain(*reference.matmul(A, B)))
    for backend in backends:
        yield from compare(f"matmul on {backend}", list(chain(*_C.matmul(A, B, backend))), product)
        yield from compare(f"total on {backend}", [_C.total(X, backend)], [math.fsum(X)])


def main() -> int:
    backends = ["cpu", "ir", "cuda"] if _C.has_device() else ["cpu", "ir"]
    failures = list(mismatches(backends))
    if failures:
        print(*failures, f"failed: {len(failures)} mismatches", sep="\n", file=sys.stderr)
        return 1
    note = (
        " (built with CUDA, but there is no device)" if _C.built_with_cuda() and not _C.has_device() else ""
    )
    print(f"ok: {len(_C.OPS)} ops, matmul and total on {', '.join(backends)}{note}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
