"""Tensor ops on lists of floats: on the GPU when there is one, and on the CPU otherwise."""

from ._C import *  # type: ignore[import-not-found, unused-ignore]  # noqa: F403
