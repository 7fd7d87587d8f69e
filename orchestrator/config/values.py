"""The spellings that people use for each kind of setting, brought to one form.

Each function raises ValueError with what is wrong; the caller adds where.
"""

import re

from orchestrator.config.text import quoted

_CACHE_TYPES = ("BOOL", "STRING", "PATH", "FILEPATH", "INTERNAL", "STATIC", "UNINITIALIZED")
_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86_400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604_800.0),
}
_MOST_PYTHONS = 16
_LONGEST_DURATION = 365 * 24 * 3600


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected a string, not {quoted(value)}")
    if "\0" in value:
        raise ValueError(f"{quoted(value)} holds a NUL character")
    return value


def name(value: object) -> str:
    stripped = text(value).strip()
    if not stripped or not stripped.isprintable():
        raise ValueError(f"{quoted(value)} is empty or holds a control character")
    return stripped


def items(value: object) -> list[object]:
    """A list, where a lone value stands for a list of one."""
    if isinstance(value, dict | bool):
        raise ValueError(f"expected a list, not {quoted(value)}")
    return value if isinstance(value, list) else [value]


def words(value: object) -> list[object]:
    """A list of names that hold no separator, so that "a, b" and "a;b" can only mean two."""
    found: list[object] = []
    for item in items(value):
        found += re.findall(r"[^\s,;]+", item) if isinstance(item, str) else [item]
    return found


def cmake_key(value: object) -> str:
    variable, colon, kind = name(value).partition(":")
    if variable.startswith("-"):
        raise ValueError(f"{quoted(variable)} is a flag; give the variable's name without -D")
    if not re.fullmatch(r'[^\s="]+', variable):
        raise ValueError(f"{quoted(variable)} is not the name of a CMake variable")
    if colon and kind.upper() not in _CACHE_TYPES:
        raise ValueError(f"{quoted(kind)} is not a CMake type ({', '.join(_CACHE_TYPES[:5])})")
    return variable + colon + kind.upper()


def cmake_value(value: object) -> str:
    if isinstance(value, list):
        return ";".join(map(cmake_value, value))
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    if not isinstance(value, str | int):
        raise ValueError(f"expected a string, a number, true, false or a list, not {quoted(value)}")
    if "\n" in str(value):
        raise ValueError("CMake's cache cannot hold a value with a line break")
    return text(str(value))


def env_key(value: object) -> str:
    if not re.fullmatch(r"[^\s=]+", key := name(value)):
        raise ValueError(f"{quoted(value)} is not the name of an environment variable")
    return key


def env_value(value: object) -> str:
    if isinstance(value, bool):
        raise ValueError('programs spell true and false differently; write a string such as "1" or "ON"')
    return text(str(value) if isinstance(value, int) else value)


def cuda_arch(value: object) -> str:
    """CMake's spelling of 80, "8.0", "sm_80" or "8.0+PTX"."""
    spelled = str(value).lower()
    if spelled in ("native", "all", "all-major"):
        return spelled
    found = re.fullmatch(r"(sm_?|compute_)?([1-9][0-9]?)\.?([0-9][af]?)(-real|-virtual|\+ptx)?", spelled)
    if not found:
        raise ValueError(f'{quoted(value)} is not a CUDA architecture such as "80", "90a" or "native"')
    prefix, major, minor, suffix = found.groups("")
    if not suffix and prefix == "compute_":
        suffix = "-virtual"
    # With no suffix, CMake already builds both machine code and PTX.
    return major + minor + suffix.removesuffix("+ptx")


def package(value: object) -> str:
    """A spec for conda or pip. It comes from their usual source: no flag, path, URL or channel."""
    if not re.fullmatch(r"[A-Za-z0-9_][^/:@]*", spec := name(value)):
        raise ValueError(f"{quoted(value)} is not a package's name with an optional version")
    return spec


def python_version(value: object) -> str:
    if not (found := re.fullmatch(r"(?:python ?)?(3\.\d{1,3}(?:\.\d{1,3})?t?)", str(value).strip().lower())):
        raise ValueError(f'{quoted(value)} is not a version such as "3.12"')
    return found[1]


def python_versions(value: object) -> tuple[str, ...]:
    found = (
        each for item in items(value) for each in re.split("[,;]", str(item)) if each.strip() or not item
    )
    if not (versions := tuple(dict.fromkeys(map(python_version, found)))) or versions[_MOST_PYTHONS:]:
        raise ValueError(f"expected from 1 to {_MOST_PYTHONS} versions, not {quoted(value)}")
    return versions


def duration(value: object) -> float:
    if (found := seconds(value)) > _LONGEST_DURATION:
        raise ValueError(f"{quoted(value)} is longer than a year")
    return found


def seconds(value: object) -> float:
    """From 90, "90s", "1.5m" or "1h 30m"."""
    spelled = str(value).strip().lower()
    number = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
    if re.fullmatch(number, spelled):
        spelled += "s"
    part = rf"({number}) ?([a-z]+) ?"
    parts = re.findall(part, spelled) if re.fullmatch(f"(?:{part}){{1,4}}", spelled) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'{quoted(value)} is not a duration such as "45s", "30m" or "1h30m"')
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def timeout(value: object) -> float:
    if (found := duration(value)) == 0:
        raise ValueError("a timeout must be longer than zero")
    return found


def attempts(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", str(value).strip()) or not 1 <= int(str(value)) <= 1000:
        raise ValueError(f"expected a whole number from 1 to 1000, not {quoted(value)}")
    return int(str(value))


def path(value: object) -> str:
    if "\\" in (spelled := name(value)):
        raise ValueError(f"{quoted(value)} holds a backslash; separate folders with /")
    return spelled


def tree_pattern(value: object) -> str:
    """A pattern as in .gitignore, where a leading / anchors it and a trailing / means a folder."""
    spelled = name(value)
    if re.search(r"\\(\w|\*\*|$)", spelled):
        raise ValueError(f"{quoted(value)} holds a backslash; separate folders with /")
    parts = _parts_below(spelled)
    if not parts:
        raise ValueError(f'{quoted(value)} names no file; "**" matches all')
    anchor = "/" if spelled.startswith(("/", "./")) and len(parts) == 1 else ""
    folder = "/" if spelled.endswith("/") and parts[-1] != "**" else ""
    return anchor + "/".join(parts) + folder


def artifact(value: object) -> str:
    parts = _parts_below(spelled := path(value))
    if spelled.startswith("/") or len(parts) < 2 or parts[0] not in ("build", "src"):
        raise ValueError(
            f'{quoted(value)} must name files under build/ or src/, as "build/bin/*" does; '
            "src/ is the top of the checkout"
        )
    return "/".join(parts)


def command(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected a shell command as one string, not {quoted(value)}")
    if odd := re.search(r"[^\S \t\r\n]", re.sub(r"'[^']*'|\"[^\"]*\"", "", value)):
        raise ValueError(f"a shell takes U+{ord(odd[0]):04X} for a letter: type a plain space, or quote it")
    return text(value).replace("\r\n", "\n").strip()


def switch(value: object) -> bool:
    if (spelled := str(value).strip().lower()) not in ("true", "false", "on", "off", "yes", "no", "1", "0"):
        raise ValueError(f"expected true or false, not {quoted(value)}")
    return spelled in ("true", "on", "yes", "1")


def package_kind(value: object) -> str:
    if (kind := str(value).strip().lower()) not in ("wheel", "archive", "none"):
        raise ValueError(f'expected "wheel" or "archive", not {quoted(value)}')
    return kind


def staged_folder(value: object) -> str:
    parts = _parts_below(spelled := path(value))
    if spelled.startswith("/") or parts[:1] not in (["build"], ["src"]) or re.search(r"[*?]", spelled):
        raise ValueError(f"{quoted(value)} must name one folder under build/, or under src/ for the checkout")
    return "/".join(parts)


def test_files(value: object) -> str:
    """A glob in the checkout, unless it starts with src/ or build/."""
    parts = _parts_below(path(value)) or ["**"]
    return "/".join(parts if parts[0] in ("build", "src") and parts[1:] else ["src", *parts])


def glob_below(value: object) -> str:
    """In the folder that a command starts in."""
    if (spelled := path(value)).startswith("/") or not (parts := _parts_below(spelled)):
        raise ValueError(f'{quoted(value)} must name files in the command\'s folder, as "junit.xml" does')
    return "/".join(parts)


def test_output(value: object) -> str:
    return test_files(glob_below(value))


def project_name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,98}[A-Za-z0-9])?", spelled := name(value), re.ASCII):
        raise ValueError(f"{quoted(value)} is not a name of letters and digits, with . _ or - between them")
    return spelled


def project_version(value: object) -> str:
    if not re.fullmatch(r"v?\d[\w.+!-]{0,99}", spelled := str(value).strip(), re.ASCII):
        raise ValueError(f'{quoted(value)} is not a version such as "1.2.0"')
    return spelled


def platform(value: object) -> str:
    if not re.fullmatch(r"\w{1,60}(\.\w{1,60}){0,3}", spelled := name(value).replace("-", "_"), re.ASCII):
        raise ValueError(f'{quoted(value)} is not a platform tag such as "manylinux_2_28_x86_64"')
    if re.search(r"linux[\d_]*(\.|$)", spelled):
        raise ValueError(f'{quoted(value)} lacks its processor, as in "{spelled.rstrip("_")}_x86_64"')
    return spelled


def output_pattern(value: object) -> str:
    pattern = tree_pattern(value)
    first, slash, _ = pattern.rstrip("/").partition("/")
    if pattern.startswith("!") or (slash and first not in ("build", "src", "**", "*")):
        raise ValueError(f"{quoted(value)} must start with build/ or src/, or name no folder")
    return pattern


def _parts_below(spelled: str) -> list[str]:
    parts = [part for part in spelled.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError(f'{quoted(spelled)} must not hold ".."')
    return parts
