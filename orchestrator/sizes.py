"""A number of bytes, as people read it."""


def size(number: float) -> str:
    """In the units that flags take."""
    for unit in "BKMG":
        if number < 1024:
            return f"{number:.1f}".removesuffix(".0") + unit
        number /= 1024
    return f"{number:.1f}".removesuffix(".0") + "T"
