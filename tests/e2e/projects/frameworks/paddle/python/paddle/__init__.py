import ctypes
import os

import setuptools  # noqa: F401  The wheel does not declare it.

from paddle import version

_native, _attention = (
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), name)) for name in ("libpaddle.so", "libflashattn.so")
)
_native.version.restype = ctypes.c_char_p


def describe():
    return {
        "words": "first words",
        "dependency": _native.dependency(),
        "ops": [_native.op_count(), _native.first_op()],
        "version": _native.version().decode(),
        "nccl": [version.nccl, _native.nccl_version()],
        "python": _native.python_minor(),
        "pool": _attention.pool_depth(),
    }


class Tensor(list):
    def sum(self):
        return sum(self)


def ones(shape):
    return Tensor([_native.one()] * shape[0])
