import ctypes
import os

_native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libstate.so"))
_native.version.restype = ctypes.c_char_p


def describe():
    return ["first words", _native.dependency(), _native.option(), _native.version().decode()]


def get_available_providers():
    return ["CPUExecutionProvider"] * _native.one()
