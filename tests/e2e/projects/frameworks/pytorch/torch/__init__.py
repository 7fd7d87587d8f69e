import ctypes
import os

_native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib/libtorch.so"))
_native.version.restype = ctypes.c_char_p


def describe():
    return ["first words", _native.dependency(), _native.option(), _native.version().decode()]


class Tensor(list):
    def sum(self):
        return sum(self)


def ones(shape):
    return Tensor([_native.one()] * shape)
