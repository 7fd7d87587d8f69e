import array
import ctypes
import os

_native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libstate.so"))
_native.version.restype = ctypes.c_char_p


def describe():
    return ["first words", _native.dependency(), _native.option(), _native.version().decode()]


class InferenceSession:
    """It knows one model, which squares `x`, and falls back to the CPU in silence."""

    def __init__(self, model, providers):
        if b"Mul" not in model:
            raise ValueError("an unknown model")

    def get_providers(self):
        return ["CPUExecutionProvider"]

    def run(self, outputs, inputs):
        return [array.array("f", [x * x * _native.one() for x in inputs["x"]])]
