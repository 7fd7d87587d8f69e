"""Tells compilers by their programs' names."""

import re

COMPILER = re.compile(r"(?:.*-)?(?:cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc)(?:-[\w.]+)?")
# These are compilers too, but no depfile of theirs lists all that they read.
OTHER_COMPILER = re.compile(r"(?:.*-)?(?:gfortran|flang|nvfortran|ifort|ifx|f77|f95|nasm|yasm)(?:-[\w.]+)?")
MAKES = ("make", "gmake")
