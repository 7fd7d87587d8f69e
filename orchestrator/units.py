"""Sizes and times, as people read them."""


def size(number: float) -> str:
    """In the units that flags take."""
    for unit in "BKMG":
        if number < 1024:
            return f"{number:.1f}".removesuffix(".0") + unit
        number /= 1024
    return f"{number:.1f}".removesuffix(".0") + "T"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
